/* The board's state, and the internal interfaces between the core's files. */
#ifndef B0_BOARD_H
#define B0_BOARD_H

#include "being0.h"
#include "body.h"
#include "frames.h"
#include "kind.h"

typedef enum { IDLE, BRAIN_ON_BOARD, BODY_ON_BOARD, STANDALONE } b0_mode;

/* Episode flags, set by the host. */
enum { LEARNING = 1, RECORDING = 2, CAMERA = 4, UNCALIBRATED = 8, DIM_PANELS = 16 };
/* Trait bits of the weights header. Before version 3, the last two are always clear. */
enum { LEARNS = 1, TRAINED = 2, USES_CAMERA = 4, USES_DIM_PANELS = 8 };

/* The start of the weights partition. The frozen arrays and the initial policy follow it. */
typedef struct {
    uint32_t magic, version;
    char kind[12];
    uint32_t traits;
    uint16_t sizes[SIZE_COUNT];
    uint32_t weights_crc; /* of all that follows the header */
    uint32_t crc;
} b0_weights_header;

/* One blob, so that a power loss cannot separate a policy from its replay position. */
typedef struct {
    uint32_t magic, version;
    uint32_t weights_crc; /* identifies the model that the policy belongs to */
    uint32_t generation, last_job;
    uint32_t first_unlearned; /* sequence number of the first record that no replay has used */
    float values[];           /* followed by a CRC */
} b0_policy_blob;

typedef struct {
    uint32_t sequence, millis;
    bool starts_episode, follows_pause;
    float observation[OBSERVATION_SIZE];
    b0_action_info action_info;
} b0_record;

typedef enum { VALID, CORRUPT, UNREADABLE } b0_record_status;
typedef enum { REPLAY_OK, REPLAY_NOT_STORED, REPLAY_CARD_FAILED } b0_replay_result;

typedef struct {
    bool active;
    b0_replay_result result;
    uint32_t job, next_sequence, end_sequence;
    uint32_t burn_in_remaining; /* records to replay before the hidden state is accurate */
    uint32_t next_millis;       /* expected timestamp of the next record, if none was lost */
    uint32_t records_learned;
    b0_agent_state agent;
} b0_replay;

typedef struct {
    uint32_t flags, step_count;
    uint32_t max_steps, replay_interval; /* standalone mode only; 0 disables either */
    uint64_t next_step_micros;           /* standalone mode only */
    volatile uint32_t motor_deadline;    /* one word, so that the timer reads it atomically */
    float observation[OBSERVATION_SIZE]; /* the latest */
    bool paused;                         /* since the last record */
    b0_readings readings;
    b0_wheels wheels;
    b0_agent_state agent;
} b0_episode;

typedef struct {
    b0_parser parser;
    uint32_t id; /* 0 until a host sends HELLO */
    uint32_t last_sequence, last_crc;
    uint8_t payload[MAX_PAYLOAD];
    uint32_t payload_length;
    uint8_t last_reply[MAX_ENCODED_FRAME];
    uint32_t last_reply_length;
} b0_link;

struct b0_board {
    const b0_port *port;
    uint32_t allocated_bytes;
    b0_mode mode;
    bool has_agent, has_ring;
    uint8_t calibration_version; /* of the stored blob, or 0 if there is none */
    uint32_t next_record;
    uint32_t records_lost, card_errors; /* since boot */
    b0_calibration calibration;
    b0_weights_header header;
    uint32_t frozen_offset, frozen_bytes; /* in the weights partition */
    const b0_kind *kind;
    b0_model model;
    b0_policy_blob *policy;
    b0_episode episode;
    b0_replay replay;
    b0_link link;
};

/* agent.c */
bool b0_load_model(b0_board *board);
bool b0_load_policy(b0_board *board);
bool b0_store_policy(b0_board *board);
/* Copies the stored policy into `agent`. */
void b0_import_policy(const b0_board *board, b0_agent_state *agent);
/* Resets all of `agent` but its policy, as at the start of an episode. */
void b0_reset_state(const b0_board *board, b0_agent_state *agent);
void b0_compute_action(const b0_board *board, b0_agent_state *agent, const float *observation,
                       float *action);

/* self_test.c */
uint32_t b0_run_self_test(void);

/* calibration.c */
void b0_load_calibration(b0_board *board);
bool b0_store_calibration(b0_board *board, const b0_calibration *calibration);
/* Returns the calibration that applies to the current episode. */
const b0_calibration *b0_get_calibration(const b0_board *board);

/* ring.c */
bool b0_open_ring(b0_board *board);
bool b0_read_ring(b0_board *board, uint32_t offset, void *bytes, uint32_t count);
b0_record_status b0_read_record(b0_board *board, uint32_t sequence, b0_record *record);
void b0_append_record(b0_board *board, const float action[ACTION_SIZE]);

/* replay.c */
void b0_start_replay(b0_board *board, uint32_t job);
void b0_continue_replay(b0_board *board);

/* episode.c */
void b0_stop(b0_board *board);
void b0_start_episode(b0_board *board, b0_mode mode, uint32_t flags);
void b0_reset_agent(b0_board *board, uint64_t noise_seed);
void b0_update_observation(b0_board *board);
void b0_apply_action(b0_board *board, const float action[ACTION_SIZE], uint32_t timeout_micros);

#endif
