/* Storage of the result of `creaturegym board calibrate`. */
#include "board.h"

#define MAGIC 0x43304542u /* "BE0C" */
enum { FORMAT_VERSION = 2 };

typedef struct {
    uint32_t magic, version;
    b0_calibration calibration;
    uint32_t crc;
} calibration_blob;

static const b0_calibration default_calibration = {.panel_gain = {1.0f, 1.0f}, .meter_gain = 1.0f};

/* Each version's fields are the first `field_bytes` of b0_calibration, and the CRC follows them. */
static bool load_version(b0_board *board, uint8_t version, uint32_t field_bytes) {
    calibration_blob blob;
    uint32_t blob_bytes =
        (uint32_t)offsetof(calibration_blob, calibration) + field_bytes + CRC_BYTES;
    bool valid = board->port->load_slot(B0_CALIBRATION, &blob, blob_bytes) &&
                 b0_verify_checksum(&blob, blob_bytes) && blob.magic == MAGIC &&
                 blob.version == version;
    if (!valid) return false;
    b0_copy(&board->calibration, &blob.calibration, field_bytes);
    board->calibration_version = version;
    return true;
}

void b0_load_calibration(b0_board *board) {
    board->calibration = default_calibration;
    board->calibration_version = 0;
    if (!load_version(board, FORMAT_VERSION, sizeof(b0_calibration)))
        load_version(board, 1, offsetof(b0_calibration, meter_offset));
}

bool b0_store_calibration(b0_board *board, const b0_calibration *calibration) {
    calibration_blob blob = {MAGIC, FORMAT_VERSION, *calibration, 0};
    b0_write_checksum(&blob, sizeof blob);
    bool written = board->port->store_slot(B0_CALIBRATION, &blob, sizeof blob);
    b0_load_calibration(board);
    return written && board->calibration_version == FORMAT_VERSION;
}

const b0_calibration *b0_get_calibration(const b0_board *board) {
    return board->episode.flags & UNCALIBRATED ? &default_calibration : &board->calibration;
}
