/* The libFuzzer target. Each input starts with a weights header, from which a board boots. The
 * rest is fed raw to the parser, and then as valid frames. Random mutation cannot satisfy a CRC, so
 * those of the weights and of the frames are recomputed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mock_port.h"
#include "board.h"

enum { MAX_BLOCK_BYTES = 8192, MAX_BLOCKS = 32, FUZZED_WEIGHT_BYTES = 32 };

static void *blocks[MAX_BLOCKS];
static int block_count;
static b0_board *board;

/* Rejecting large blocks keeps each run short, and covers the out-of-memory paths. */
static void *mock_allocate(uint32_t bytes) {
    if (bytes > MAX_BLOCK_BYTES) return NULL;
    blocks[block_count] = calloc(1, bytes);
    return blocks[block_count++];
}

/* Each send must be exactly one valid frame. */
static void mock_send(const uint8_t *bytes, uint32_t count) {
    b0_parser parser = {0};
    b0_frame frame;
    for (uint32_t i = 0; i < count; i++)
        if (b0_parse_byte(&parser, bytes[i], &frame) != (i == count - 1)) abort();
}

static void send_request(uint8_t type, uint32_t sequence, const uint8_t *payload, uint32_t length) {
    uint8_t encoded[MAX_ENCODED_FRAME];
    b0_receive(board, encoded,
               b0_encode_frame(&(b0_frame){type, 1, sequence, 0, payload, length}, encoded));
    b0_poll(board);
}

/* The card is absent during boot, which skips the scan of the ring. */
static void boot_board(void) {
    while (block_count > 0) free(blocks[--block_count]);
    is_card_available = false;
    board = b0_boot(&mock_port);
    is_card_available = true;
    board->has_ring = true;
}

static void boot_from_input(const uint8_t *data) {
    b0_weights_header *header = (b0_weights_header *)weights;
    memcpy(weights, data, sizeof *header + FUZZED_WEIGHT_BYTES);
    memset(slots, 0, sizeof slots);
    b0_write_checksum(header, sizeof *header);
    boot_board();
    uint32_t bytes = board->frozen_bytes + board->model.buffer_sizes.policy_bytes;
    if (!board->policy) return;
    uint32_t crc = b0_update_crc(0, weights + board->frozen_offset, bytes);
    if (header->version == 1) {
        memcpy(weights + 16, &crc, 4);
    } else {
        header->weights_crc = crc;
        b0_write_checksum(header, sizeof *header);
    }
    boot_board();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < sizeof(b0_weights_header) + FUZZED_WEIGHT_BYTES) return -1;
    if (!board)
        for (size_t i = 0; i < sizeof weights / 4; i++)
            ((float *)weights)[i] = 0.1f * (i % 7) - 0.2f;
    boot_from_input(data);
    data += sizeof(b0_weights_header) + FUZZED_WEIGHT_BYTES;
    size -= sizeof(b0_weights_header) + FUZZED_WEIGHT_BYTES;
    b0_receive(board, data, (uint32_t)size);

    send_request(1, 0, data, 0);
    for (uint32_t sequence = 1; size >= 3; sequence++) {
        uint32_t length = data[1] < 240 ? data[1] : MAX_PAYLOAD - 255 + data[1];
        length = length < size - 3 ? length : (uint32_t)size - 3;
        if (data[2] == 0xFF) sequence--; /* repeats a sequence number */
        is_card_available = data[2] != 0xFE;
        send_request(data[0], sequence, data + 3, length);
        b0_check_motor_timeout(board);
        data += 3 + length;
        size -= 3 + length;
    }
    return 0;
}
