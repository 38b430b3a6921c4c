/* The request handlers. One request is in flight at a time, and each runs exactly once.
 * creaturegym.hardware.protocol is the host's side. */
#include "board.h"

enum { PROTOCOL_VERSION = 3 };
enum {
    HELLO = 1,
    SELFTEST,
    STATUS,
    STOP,
    RESET,
    TICK,
    ARM,
    DRIVE,
    SENSE,
    LIVE,
    SLEEP,
    READ,
    CALIBRATE,
    LOOK
};
enum { REPLY = 0x80, ERROR = 0xFF };
typedef enum {
    OK,
    NO_LINK,
    MALFORMED,
    WRONG_MODE,
    NO_AGENT,
    NO_RING,
    REPLAY_ACTIVE,
    SEQUENCE_CONFLICT,
    INVALID_ENV_OPTIONS,
    NOT_A_LEARNER,
    WRITE_FAILED,
    NOT_SIMULATED
} status_code;
enum { FROZEN, POLICY, STATE, LEARNED, RECORDS };

#define INPUT_LIMIT 1e6f

/* A read past the end copies nothing, and sets `is_truncated`. */
typedef struct {
    const uint8_t *bytes;
    uint32_t remaining;
    bool is_truncated;
} payload_reader;

static void read_bytes(payload_reader *reader, void *value, uint32_t count) {
    if (count > reader->remaining) reader->is_truncated = true;
    if (reader->is_truncated) return;
    b0_copy(value, reader->bytes, count);
    reader->bytes += count;
    reader->remaining -= count;
}

static uint32_t read_u32(payload_reader *reader) {
    uint32_t value = 0;
    read_bytes(reader, &value, 4);
    return value;
}

static uint64_t read_u64(payload_reader *reader) {
    uint64_t value = 0;
    read_bytes(reader, &value, 8);
    return value;
}

static bool read_floats(payload_reader *reader, float *values, uint32_t count) {
    read_bytes(reader, values, 4 * count);
    bool is_valid = !reader->is_truncated;
    for (uint32_t i = 0; is_valid && i < count; i++)
        is_valid = values[i] >= -INPUT_LIMIT && values[i] <= INPUT_LIMIT;
    return is_valid;
}

static void append_reply(b0_board *board, const void *value, uint32_t count) {
    b0_copy(board->link.payload + board->link.payload_length, value, count);
    board->link.payload_length += count;
}

static void append_u32(b0_board *board, uint32_t value) { append_reply(board, &value, 4); }

static void append_observation(b0_board *board) {
    b0_update_observation(board);
    append_reply(board, board->episode.observation, sizeof board->episode.observation);
    append_u32(board, (uint32_t)board->port->get_micros());
    append_reply(board, &board->episode.readings.bearing_age_millis, 2);
    append_reply(board, &board->episode.readings.valid, 1);
}

static status_code handle_hello(b0_board *board) {
    const b0_port *port = board->port;
    uint8_t fields[] = {PROTOCOL_VERSION,
                        port->reset_reason,
                        port->step_simulation != NULL,
                        port->reset_simulation != NULL,
                        board->has_agent,
                        board->has_ring,
                        port->uses_psram};
    append_reply(board, fields, sizeof fields);
    append_reply(board, port->mac, sizeof port->mac);
    append_reply(board, board->header.kind, sizeof board->header.kind);
    append_u32(board, board->header.traits);
    append_u32(board, board->header.weights_crc);
    append_u32(board, board->frozen_bytes);
    append_u32(board, board->model.buffer_sizes.policy_bytes);
    append_u32(board, board->allocated_bytes);
    append_reply(board, board->header.sizes, sizeof board->header.sizes);
    append_u32(board, board->header.version);
    append_u32(board, board->calibration_version);
    append_u32(board, port->camera_id);
    append_reply(board, &board->calibration.meter_offset, 4);
    return OK;
}

static status_code handle_status(b0_board *board) {
    uint8_t fields[] = {(uint8_t)board->mode, (uint8_t)board->replay.result, board->replay.active,
                        board->calibration_version > 0};
    append_reply(board, fields, sizeof fields);
    append_u32(board, board->has_agent ? board->policy->generation : 0);
    append_u32(board, board->replay.records_learned);
    append_u32(board, board->next_record);
    append_u32(board, board->records_lost);
    append_u32(board, board->card_errors);
    append_u32(board, board->episode.step_count);
    append_reply(board, &board->episode.observation[CHARGE], 4);
    append_reply(board, &board->episode.wheels, sizeof board->episode.wheels);
    return OK;
}

static status_code handle_reset(b0_board *board, payload_reader *reader) {
    uint32_t flags = read_u32(reader);
    uint64_t noise_seed = read_u64(reader);
    if (reader->is_truncated) return MALFORMED;
    if (!board->has_agent) return NO_AGENT;
    b0_start_episode(board, BRAIN_ON_BOARD, flags);
    b0_reset_agent(board, noise_seed);
    return OK;
}

static status_code handle_tick(b0_board *board, payload_reader *reader) {
    float observation[OBSERVATION_SIZE], action[ACTION_SIZE];
    if (!read_floats(reader, observation, OBSERVATION_SIZE)) return MALFORMED;
    if (board->mode != BRAIN_ON_BOARD) return WRONG_MODE;
    b0_agent_state *agent = &board->episode.agent;
    uint64_t start = board->port->get_micros();
    b0_compute_action(board, agent, observation, action);
    uint32_t micros = (uint32_t)(board->port->get_micros() - start);
    b0_copy(board->episode.observation, observation, sizeof observation);
    b0_append_record(board, action);
    append_reply(board, action, sizeof action);
    append_u32(board, b0_update_crc(0, agent->state, 4 * board->model.buffer_sizes.state));
    append_u32(board, micros);
    return OK;
}

/* Handles the tail of ARM and LIVE: a seed and JSON options, which only a simulation uses. */
static status_code start_body_episode(b0_board *board, payload_reader *reader, b0_mode mode,
                                      uint32_t flags) {
    uint64_t seed = read_u64(reader);
    if (reader->is_truncated) return MALFORMED;
    b0_stop(board);
    if (board->port->reset_simulation &&
        !board->port->reset_simulation(seed, reader->bytes, reader->remaining))
        return INVALID_ENV_OPTIONS;
    b0_start_episode(board, mode, flags);
    return OK;
}

static status_code handle_arm(b0_board *board, payload_reader *reader) {
    uint32_t flags = read_u32(reader);
    status_code result = start_body_episode(board, reader, BODY_ON_BOARD, flags);
    if (result == OK) append_observation(board);
    return result;
}

static status_code handle_drive(b0_board *board, payload_reader *reader) {
    float action[ACTION_SIZE];
    uint16_t timeout_millis = 0;
    read_bytes(reader, &timeout_millis, 2);
    if (!read_floats(reader, action, ACTION_SIZE)) return MALFORMED;
    if (board->mode != BODY_ON_BOARD) return WRONG_MODE;
    b0_apply_action(board, action, (uint32_t)timeout_millis * 1000u);
    if (board->port->step_simulation)
        append_observation(board); /* in real time, the host polls with SENSE */
    return OK;
}

static status_code handle_live(b0_board *board, payload_reader *reader) {
    uint32_t flags = read_u32(reader);
    uint32_t max_steps = read_u32(reader);
    uint32_t replay_interval = read_u32(reader);
    uint64_t noise_seed = read_u64(reader);
    if (!board->has_agent) return NO_AGENT;
    status_code result = start_body_episode(board, reader, STANDALONE, flags);
    if (result != OK) return result;
    b0_reset_agent(board, noise_seed);
    board->episode.max_steps = max_steps;
    board->episode.replay_interval = replay_interval;
    return OK;
}

/* The job id is stored with the policy, so that a retry after a reboot has no effect. */
static status_code handle_sleep(b0_board *board, payload_reader *reader) {
    uint32_t job = read_u32(reader);
    if (job == 0) return MALFORMED;
    if (!board->has_agent) return NO_AGENT;
    if (!(board->header.traits & LEARNS)) return NOT_A_LEARNER;
    if (!board->has_ring) return NO_RING;
    if (board->replay.active) return job == board->replay.job ? OK : REPLAY_ACTIVE;
    if (job != board->policy->last_job) b0_start_replay(board, job);
    return OK;
}

static status_code handle_read(b0_board *board, payload_reader *reader) {
    uint32_t region = read_u32(reader);
    uint32_t offset = read_u32(reader);
    uint32_t count = read_u32(reader);
    const b0_buffer_sizes *buffer_sizes = &board->model.buffer_sizes;
    const uint32_t sizes[] = {
        [FROZEN] = board->frozen_bytes,
        [POLICY] = buffer_sizes->policy_bytes,
        [STATE] = 4 * buffer_sizes->state,
        [LEARNED] = buffer_sizes->policy_bytes,
        [RECORDS] = B0_RING_RECORDS * B0_RECORD_BYTES,
    };
    if (reader->is_truncated || region > RECORDS) return MALFORMED;
    if (region == RECORDS ? !board->has_ring : !board->has_agent)
        return region == RECORDS ? NO_RING : NO_AGENT;
    if (count - 1 >= MAX_PAYLOAD || offset > sizes[region] || count > sizes[region] - offset)
        return MALFORMED;
    uint8_t *payload = board->link.payload;
    board->link.payload_length = count;
    if (region == RECORDS) return b0_read_ring(board, offset, payload, count) ? OK : NO_RING;
    if (region == FROZEN)
        return board->port->read_storage(B0_WEIGHTS, board->frozen_offset + offset, payload, count)
                   ? OK
                   : NO_AGENT;
    const void *start = region == POLICY ? board->policy->values : board->episode.agent.state;
    if (region == LEARNED) { /* the episode's policy, exported into the replay state's buffer */
        if (board->replay.active) return REPLAY_ACTIVE;
        board->kind->export_policy(&board->episode.agent, &board->model, board->replay.agent.data);
        start = board->replay.agent.data;
    }
    b0_copy(payload, (const uint8_t *)start + offset, count);
    return OK;
}

static status_code handle_calibrate(b0_board *board, payload_reader *reader) {
    b0_calibration calibration;
    bool is_valid = read_floats(reader, calibration.panel_gain, 2) &&
                    read_floats(reader, calibration.panel_offset, 2) &&
                    read_floats(reader, &calibration.meter_gain, 1);
    calibration.wiring = read_u32(reader);
    is_valid = is_valid && read_floats(reader, &calibration.meter_offset, 1) &&
               read_floats(reader, calibration.motor_offset, 2);
    if (!is_valid || reader->is_truncated) return MALFORMED;
    b0_stop(board);
    return b0_store_calibration(board, &calibration) ? OK : WRITE_FAILED;
}

static status_code handle_look(b0_board *board) {
    if (!board->port->get_snapshot) return NOT_SIMULATED;
    board->link.payload_length = board->port->get_snapshot(board->link.payload, MAX_PAYLOAD);
    return OK;
}

static status_code dispatch_request(b0_board *board, const b0_frame *request) {
    payload_reader reader = {request->payload, request->length, false};
    switch (request->type) {
    case SELFTEST: append_u32(board, b0_run_self_test()); return OK;
    case STOP: b0_stop(board); return OK;
    case SENSE: append_observation(board); return OK;
    case STATUS: return handle_status(board);
    case RESET: return handle_reset(board, &reader);
    case TICK: return handle_tick(board, &reader);
    case ARM: return handle_arm(board, &reader);
    case DRIVE: return handle_drive(board, &reader);
    case LIVE: return handle_live(board, &reader);
    case SLEEP: return handle_sleep(board, &reader);
    case READ: return handle_read(board, &reader);
    case CALIBRATE: return handle_calibrate(board, &reader);
    case LOOK: return handle_look(board);
    default: return MALFORMED;
    }
}

/* Encodes the reply into `encoded`, sends it, and returns its length. */
static uint32_t send_reply(b0_board *board, const b0_frame *request, status_code result,
                           uint8_t *encoded) {
    uint8_t code = (uint8_t)result;
    b0_frame reply = {ERROR, request->link, request->sequence, 0, &code, 1};
    if (result == OK) {
        reply.type = request->type | REPLY;
        reply.payload = board->link.payload;
        reply.length = board->link.payload_length;
    }
    uint32_t length = b0_encode_frame(&reply, encoded);
    board->port->send(encoded, length);
    return length;
}

static void handle_frame(b0_board *board, const b0_frame *request) {
    b0_link *link = &board->link;
    uint8_t *reply_buffer = link->parser.bytes; /* reusable once the request has been read */
    bool is_linked = link->id != 0 && request->link == link->id;
    link->payload_length = 0;
    if (request->type & REPLY) return; /* an echo */
    if (request->type == HELLO) {
        if (!is_linked) { /* a repeated HELLO must not reset the sequence number */
            link->id = request->link;
            link->last_sequence = 0;
            link->last_reply_length = 0;
        }
        send_reply(board, request, handle_hello(board), reply_buffer);
    } else if (!is_linked) {
        send_reply(board, request,
                   request->type == STOP ? dispatch_request(board, request) : NO_LINK,
                   reply_buffer);
    } else if (request->sequence == link->last_sequence + 1) {
        link->last_sequence = request->sequence;
        link->last_crc = request->crc;
        link->last_reply_length =
            send_reply(board, request, dispatch_request(board, request), link->last_reply);
    } else if (request->sequence == link->last_sequence && link->last_reply_length > 0) {
        if (request->crc == link->last_crc)
            board->port->send(link->last_reply, link->last_reply_length);
        else
            send_reply(board, request, SEQUENCE_CONFLICT, reply_buffer);
    }
}

void b0_receive(b0_board *board, const uint8_t *bytes, uint32_t count) {
    b0_frame request;
    for (uint32_t i = 0; i < count; i++)
        if (b0_parse_byte(&board->link.parser, bytes[i], &request)) handle_frame(board, &request);
}
