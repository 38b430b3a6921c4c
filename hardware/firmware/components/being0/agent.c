/* Loading of the model and its stored policy, for any agent kind. */
#include "board.h"

#define WEIGHTS_MAGIC 0x57304542u /* "BE0W" */
#define POLICY_MAGIC 0x50304542u  /* "BE0P" */
enum { WEIGHTS_VERSION = 3, POLICY_VERSION = 1, MAX_SIZE = 2048 };

static const b0_kind *find_kind(const char name[12]) {
#define ENTRY(kind) {#kind, &b0_kind_##kind},
    static const struct {
        char name[12];
        const b0_kind *kind;
    } kinds[] = {B0_KINDS(ENTRY)};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        bool is_match = true;
        for (size_t j = 0; j < sizeof kinds->name; j++) is_match &= name[j] == kinds[i].name[j];
        if (is_match) return kinds[i].kind;
    }
    return NULL;
}

/* Version 1 was always a `kalman`, with the same arrays after a shorter header. */
static bool read_version_1_header(b0_board *board) {
    struct {
        uint32_t magic, version, units, width, crc;
    } legacy;
    if (!board->port->read_storage(B0_WEIGHTS, 0, &legacy, sizeof legacy)) return false;
    board->header = (b0_weights_header){
        .version = 1, .kind = "kalman", .traits = LEARNS, .weights_crc = legacy.crc};
    board->header.sizes[UNITS] = (uint16_t)legacy.units;
    board->header.sizes[WIDTH] = (uint16_t)legacy.width;
    board->frozen_offset = sizeof legacy;
    return legacy.units <= MAX_SIZE && legacy.width <= MAX_SIZE;
}

static bool read_header(b0_board *board) {
    b0_weights_header *header = &board->header;
    if (!board->port->read_storage(B0_WEIGHTS, 0, header, sizeof *header) ||
        header->magic != WEIGHTS_MAGIC)
        return false;
    if (header->version == 1) return read_version_1_header(board);
    board->frozen_offset = sizeof *header;
    for (int i = 0; i < SIZE_COUNT; i++)
        if (header->sizes[i] > MAX_SIZE) return false;
    /* Version 2 has the same layout, without the sensor traits. */
    return header->version >= 2 && header->version <= WEIGHTS_VERSION &&
           b0_verify_checksum(header, sizeof *header);
}

static void *allocate(b0_board *board, uint32_t bytes) {
    bytes =
        bytes > 0 ? bytes : 4; /* an allocator may return NULL for 0 bytes, as if it had failed */
    board->allocated_bytes += bytes;
    return board->port->allocate(bytes);
}

static bool allocate_agent_state(b0_board *board, b0_agent_state *agent) {
    agent->state = allocate(board, 4 * board->model.buffer_sizes.state);
    agent->data = allocate(board, board->model.buffer_sizes.data_bytes);
    return agent->state && agent->data;
}

static uint32_t get_blob_bytes(const b0_board *board) {
    return (uint32_t)sizeof(b0_policy_blob) + board->model.buffer_sizes.policy_bytes + CRC_BYTES;
}

static bool read_initial_policy(b0_board *board) {
    return board->port->read_storage(B0_WEIGHTS, board->frozen_offset + board->frozen_bytes,
                                     board->policy->values, board->model.buffer_sizes.policy_bytes);
}

bool b0_load_model(b0_board *board) {
    b0_model *model = &board->model;
    if (!read_header(board)) return false;
    board->kind = find_kind(board->header.kind);
    if (!board->kind) return false;
    b0_copy(model->sizes, board->header.sizes, sizeof model->sizes);
    board->kind->get_buffer_sizes(model->sizes, &model->buffer_sizes);
    if (!board->kind->export_policy) board->header.traits &= ~(uint32_t)LEARNS;
    if (get_blob_bytes(board) > B0_SLOT_BYTES) return false;

    uint32_t crc = 0;
    /* One allocation per array: the chip's heap has no contiguous block large enough for all. */
    for (int i = 0; i < MAX_FROZEN_ARRAYS; i++) {
        uint32_t bytes = 4 * model->buffer_sizes.frozen[i];
        uint32_t offset = board->frozen_offset + board->frozen_bytes;
        float *array = allocate(board, bytes);
        if (!array || !board->port->read_storage(B0_WEIGHTS, offset, array, bytes)) return false;
        model->frozen[i] = array;
        board->frozen_bytes += bytes;
        crc = b0_update_crc(crc, array, bytes);
    }
    model->scratch = allocate(board, 4 * model->buffer_sizes.scratch);
    board->policy = allocate(board, get_blob_bytes(board));
    if (!model->scratch || !board->policy || !allocate_agent_state(board, &board->episode.agent) ||
        !allocate_agent_state(board, &board->replay.agent) || !read_initial_policy(board))
        return false;
    /* Version 1 has no TRAINED bit. Its policy's first weight is 0 only if it is untrained. */
    if (board->header.version == 1 && board->policy->values[0] != 0.0f)
        board->header.traits |= TRAINED;
    crc = b0_update_crc(crc, board->policy->values, model->buffer_sizes.policy_bytes);
    return crc == board->header.weights_crc;
}

/* Returns the slot's generation, or 0 if it holds no valid policy for this model. */
static uint32_t load_slot(b0_board *board, uint32_t slot) {
    b0_policy_blob *policy = board->policy;
    bool is_valid = board->port->load_slot(slot, policy, get_blob_bytes(board)) &&
                    b0_verify_checksum(policy, get_blob_bytes(board)) &&
                    policy->magic == POLICY_MAGIC && policy->version == POLICY_VERSION &&
                    policy->weights_crc == board->header.weights_crc;
    return is_valid ? policy->generation : 0;
}

/* Loads the newer of the two slots, or else the policy that was flashed with the weights. */
bool b0_load_policy(b0_board *board) {
    b0_policy_blob *policy = board->policy;
    uint32_t even_generation = load_slot(board, B0_EVEN_POLICY);
    uint32_t odd_generation = load_slot(board, B0_ODD_POLICY);
    if (odd_generation > even_generation ||
        (even_generation > 0 && load_slot(board, B0_EVEN_POLICY) > 0)) {
        /* A new or erased card restarts its sequence numbers. */
        if (policy->first_unlearned > board->next_record) policy->first_unlearned = 0;
        return true;
    }
    policy->magic = POLICY_MAGIC;
    policy->version = POLICY_VERSION;
    policy->weights_crc = board->header.weights_crc;
    policy->generation = 0;
    policy->last_job = 0;
    policy->first_unlearned = 0;
    return read_initial_policy(board);
}

/* Generations alternate between the slots, so a write never overwrites the previous policy. */
bool b0_store_policy(b0_board *board) {
    b0_policy_blob *policy = board->policy;
    policy->generation++;
    b0_write_checksum(policy, get_blob_bytes(board));
    return board->port->store_slot(policy->generation % 2, policy, get_blob_bytes(board));
}

void b0_import_policy(const b0_board *board, b0_agent_state *agent) {
    if (board->kind->import_policy)
        board->kind->import_policy(agent, &board->model, board->policy->values);
}

void b0_reset_state(const b0_board *board, b0_agent_state *agent) {
    for (uint32_t j = 0; j < board->model.buffer_sizes.state; j++) agent->state[j] = 0.0f;
    agent->action_info = (b0_action_info){{0.0f, 0.0f}, 0, 0};
    agent->consecutive_steps = 0;
    if (board->kind->reset_state) board->kind->reset_state(agent, &board->model);
}

void b0_compute_action(const b0_board *board, b0_agent_state *agent, const float *observation,
                       float *action) {
    board->kind->compute_action(agent, &board->model, observation, action);
    if (!agent->learning)
        agent->consecutive_steps = 0;
    else if (agent->consecutive_steps < UINT8_MAX)
        agent->consecutive_steps++;
}
