/* The ring buffer of records. Record n is in slot n mod B0_RING_RECORDS, and has its own CRC. */
#include "board.h"

/* Version 1 had zeros in place of the action info, so the same code reads it. */
enum { MAGIC = 0xB0, FORMAT_VERSION = 2, STARTS_EPISODE = 1, FOLLOWS_PAUSE = 2 };
/* Byte offsets of the fields. The 15 bytes after the action info are reserved, and zero. */
enum {
    SEQUENCE_OFFSET = 2,
    MILLIS_OFFSET = 6,
    FLAGS_OFFSET = 10,
    OBSERVATION_OFFSET = 11,
    ACTION_OFFSET = 59,
    ACTION_INFO_OFFSET = 67
};

static uint32_t get_record_offset(uint32_t sequence) {
    return sequence % B0_RING_RECORDS * B0_RECORD_BYTES;
}

/* After one error, FatFs fails every later use of the file until it is opened again. */
static bool recover_from_error(b0_board *board) {
    board->card_errors++;
    return board->port->reopen_ring();
}

bool b0_read_ring(b0_board *board, uint32_t offset, void *bytes, uint32_t count) {
    return board->port->read_storage(B0_RING, offset, bytes, count) ||
           (recover_from_error(board) && board->port->read_storage(B0_RING, offset, bytes, count));
}

static bool write_ring(b0_board *board, uint32_t offset, const uint8_t bytes[B0_RECORD_BYTES]) {
    return board->port->write_ring(offset, bytes, B0_RECORD_BYTES) ||
           (recover_from_error(board) && board->port->write_ring(offset, bytes, B0_RECORD_BYTES));
}

/* A record can span two sectors, so only the CRC shows that it was written completely. */
static b0_record_status read_slot(b0_board *board, uint32_t slot, b0_record *record) {
    uint8_t bytes[B0_RECORD_BYTES];
    if (!b0_read_ring(board, get_record_offset(slot), bytes, sizeof bytes)) return UNREADABLE;
    if (bytes[0] != MAGIC || bytes[1] < 1 || bytes[1] > FORMAT_VERSION ||
        !b0_verify_checksum(bytes, sizeof bytes))
        return CORRUPT;
    b0_copy(&record->sequence, bytes + SEQUENCE_OFFSET, 4);
    b0_copy(&record->millis, bytes + MILLIS_OFFSET, 4);
    b0_copy(record->observation, bytes + OBSERVATION_OFFSET, sizeof record->observation);
    b0_copy(&record->action_info, bytes + ACTION_INFO_OFFSET, sizeof record->action_info);
    record->starts_episode = bytes[FLAGS_OFFSET] & STARTS_EPISODE;
    record->follows_pause = bytes[FLAGS_OFFSET] & FOLLOWS_PAUSE;
    return VALID;
}

bool b0_open_ring(b0_board *board) {
    for (uint32_t slot = 0; slot < B0_RING_RECORDS; slot++) {
        b0_record record;
        b0_record_status status = read_slot(board, slot, &record);
        if (status == UNREADABLE) return false;
        if (status == VALID && record.sequence >= board->next_record)
            board->next_record = record.sequence + 1;
    }
    return true;
}

b0_record_status b0_read_record(b0_board *board, uint32_t sequence, b0_record *record) {
    b0_record_status status = read_slot(board, sequence, record);
    return status == VALID && record->sequence != sequence ? CORRUPT : status;
}

static bool write_record(b0_board *board, const float action[ACTION_SIZE]) {
    const b0_episode *episode = &board->episode;
    uint8_t bytes[B0_RECORD_BYTES] = {MAGIC, FORMAT_VERSION};
    uint32_t millis = episode->step_count * B0_STEP_MILLIS;
    b0_copy(bytes + SEQUENCE_OFFSET, &board->next_record, 4);
    b0_copy(bytes + MILLIS_OFFSET, &millis, 4);
    bytes[FLAGS_OFFSET] = episode->step_count == 0 ? STARTS_EPISODE
                          : episode->paused        ? FOLLOWS_PAUSE
                                                   : 0;
    b0_copy(bytes + OBSERVATION_OFFSET, episode->observation, sizeof episode->observation);
    b0_copy(bytes + ACTION_OFFSET, action, 4 * ACTION_SIZE);
    if (board->mode != BODY_ON_BOARD)
        b0_copy(bytes + ACTION_INFO_OFFSET, &episode->agent.action_info,
                sizeof episode->agent.action_info);
    b0_write_checksum(bytes, sizeof bytes);
    return write_ring(board, get_record_offset(board->next_record), bytes);
}

/* Records the latest observation and its action. A lost record leaves a gap in the timestamps. */
void b0_append_record(b0_board *board, const float action[ACTION_SIZE]) {
    if (board->episode.flags & RECORDING) {
        if (board->has_ring && write_record(board, action))
            board->next_record++;
        else
            board->records_lost++;
    }
    board->episode.step_count++;
    board->episode.paused = false;
}
