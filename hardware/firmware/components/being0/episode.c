/* Boot, sensor and motor I/O, and the standalone episode loop. */
#include "board.h"

enum { DEFAULT_REPLAY_INTERVAL = 2500 }; /* half the ring */
#define COMMAND_TIMEOUT_MICROS 500000u   /* the same as for a host's command */

static void coast_motors(b0_board *board) {
    const uint16_t all_low[4] = {0};
    board->episode.wheels = (b0_wheels){0, 0};
    board->port->set_motors(all_low);
}

void b0_stop(b0_board *board) {
    board->mode = IDLE;
    board->episode.flags &= ~(uint32_t)UNCALIBRATED;
    coast_motors(board);
}

b0_board *b0_boot(const b0_port *port) {
    b0_board *board = port->allocate(sizeof *board);
    if (!board) return NULL;
    board->port = port;
    board->allocated_bytes = sizeof *board;
    b0_stop(board);
    b0_load_calibration(board);
    board->has_ring = b0_open_ring(board);
    board->has_agent = b0_load_model(board) && b0_load_policy(board);
    return board;
}

void b0_start_episode(b0_board *board, b0_mode mode, uint32_t flags) {
    b0_stop(board);
    board->mode = mode;
    board->episode.flags = flags;
    board->episode.step_count = 0;
    board->episode.next_step_micros = board->port->get_micros();
}

void b0_reset_agent(b0_board *board, uint64_t noise_seed) {
    b0_agent_state *agent = &board->episode.agent;
    b0_import_policy(board, agent);
    b0_reset_state(board, agent);
    agent->rng = noise_seed;
    agent->learning = (board->episode.flags & LEARNING) && (board->header.traits & LEARNS);
}

void b0_update_observation(b0_board *board) {
    b0_episode *episode = &board->episode;
    board->port->read_sensors(&episode->readings);
    if (board->port->camera_id != B0_SUPPORTED_CAMERA_ID)
        episode->readings.valid &= (uint8_t)~B0_CAMERA;
    b0_compute_observation(&episode->readings, &episode->wheels, b0_get_calibration(board),
                           episode->flags & CAMERA, episode->flags & DIM_PANELS,
                           episode->observation);
}

void b0_apply_action(b0_board *board, const float action[ACTION_SIZE], uint32_t timeout_micros) {
    b0_episode *episode = &board->episode;
    uint16_t duties[4];
    /* Set first, so that the timer does not stop the motors during this update. */
    episode->motor_deadline = (uint32_t)board->port->get_micros() + timeout_micros;
    b0_update_wheels(&episode->wheels, action);
    b0_compute_duties(&episode->wheels, b0_get_calibration(board), duties);
    board->port->set_motors(duties);
    b0_append_record(board, action);
    if (board->port->step_simulation) board->port->step_simulation();
}

static bool is_command_expired(const b0_board *board, uint64_t micros) {
    bool uses_simulated_time = board->mode == STANDALONE && board->port->step_simulation;
    return !uses_simulated_time && (int32_t)((uint32_t)micros - board->episode.motor_deadline) >= 0;
}

void b0_check_motor_timeout(b0_board *board) {
    if (is_command_expired(board, board->port->get_micros() + B0_MOTOR_CHECK_MICROS))
        coast_motors(board);
}

bool b0_start_standalone(b0_board *board, uint64_t noise_seed) {
    if (!board->has_agent) return false;
    uint32_t flags = LEARNING | RECORDING;
    if (board->header.traits & USES_CAMERA) flags |= CAMERA;
    if (board->header.traits & USES_DIM_PANELS) flags |= DIM_PANELS;
    b0_start_episode(board, STANDALONE, flags);
    b0_reset_agent(board, noise_seed);
    board->episode.max_steps = 0;
    board->episode.replay_interval = DEFAULT_REPLAY_INTERVAL;
    return true;
}

/* The next transition spans a gap, so exclude it from both online learning and replay. */
static void mark_pause(b0_episode *episode) {
    episode->agent.consecutive_steps = 0;
    episode->paused = true;
}

static void pause_episode(b0_board *board) {
    coast_motors(board);
    mark_pause(&board->episode);
}

static void step_standalone(b0_board *board) {
    b0_episode *episode = &board->episode;
    int required_sensors = B0_PANELS | B0_BATTERY | (episode->flags & CAMERA ? B0_CAMERA : 0);
    b0_update_observation(board);
    if (episode->max_steps > 0 && episode->step_count >= episode->max_steps) {
        b0_stop(board);
    } else if (~episode->readings.valid & required_sensors) {
        pause_episode(board);
    } else {
        float action[ACTION_SIZE];
        b0_compute_action(board, &episode->agent, episode->observation, action);
        b0_apply_action(board, action, COMMAND_TIMEOUT_MICROS);
        bool can_replay = board->has_ring && (board->header.traits & LEARNS);
        if (can_replay && episode->replay_interval > 0 &&
            episode->step_count % episode->replay_interval == 0)
            b0_start_replay(board, board->policy->last_job);
    }
}

bool b0_poll(b0_board *board) {
    b0_episode *episode = &board->episode;
    uint64_t now = board->port->get_micros();
    bool is_step_due = now >= episode->next_step_micros;
    bool is_moving = episode->wheels.left || episode->wheels.right;
    bool is_standalone = board->mode == STANDALONE;
    bool is_lockstep = board->port->step_simulation != NULL;
    if (is_moving && is_command_expired(board, now)) coast_motors(board);
    if (is_moving && is_step_due && is_standalone && board->replay.active && !is_lockstep)
        pause_episode(board);
    if (board->replay.active) {
        b0_continue_replay(board);
    } else if (is_standalone && (is_step_due || is_lockstep)) {
        bool is_on_time = now - episode->next_step_micros < B0_STEP_MICROS;
        if (!is_on_time && !is_lockstep) mark_pause(episode);
        episode->next_step_micros = (is_on_time ? episode->next_step_micros : now) + B0_STEP_MICROS;
        step_standalone(board);
    }
    return board->replay.active || (board->mode == STANDALONE && is_lockstep);
}
