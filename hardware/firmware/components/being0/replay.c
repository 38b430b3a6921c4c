/* Replay (`board sleep`): a second agent state learns from the new records, with the same model. */
#include "board.h"

enum {
    BURN_IN = 32, /* records needed for a zeroed hidden state to converge */
    RECORDS_PER_POLL = 4
};

static void reset_replay_state(b0_board *board, uint32_t burn_in_remaining) {
    b0_reset_state(board, &board->replay.agent);
    board->replay.burn_in_remaining = burn_in_remaining;
}

/* Each record is learned from once, because a second pass would double-count its evidence. */
void b0_start_replay(b0_board *board, uint32_t job) {
    b0_replay *replay = &board->replay;
    uint32_t end = board->next_record;
    uint32_t first_unlearned = board->policy->first_unlearned;
    uint32_t oldest = end > B0_RING_RECORDS ? end - B0_RING_RECORDS : 0;
    replay->next_sequence =
        first_unlearned > oldest + BURN_IN + 1 ? first_unlearned - BURN_IN - 1 : oldest;
    replay->end_sequence = end;
    replay->job = job;
    replay->records_learned = 0;
    replay->result = REPLAY_OK;
    replay->active = true;
    b0_import_policy(board, &replay->agent);
    reset_replay_state(board, BURN_IN);
}

static void replay_record(b0_board *board, const b0_record *record) {
    b0_replay *replay = &board->replay;
    if (record->starts_episode)
        reset_replay_state(board, 0);
    else if (record->millis != replay->next_millis)
        reset_replay_state(board, BURN_IN);
    if (record->follows_pause) replay->agent.consecutive_steps = 0;
    replay->next_millis = record->millis + B0_STEP_MILLIS;
    /* Learning starts one record early, because a transition needs two records. */
    replay->agent.learning =
        replay->burn_in_remaining == 0 && record->sequence + 1 >= board->policy->first_unlearned;
    if (replay->agent.learning && replay->agent.consecutive_steps > 0) replay->records_learned++;
    if (replay->burn_in_remaining > 0) replay->burn_in_remaining--;
    float unused_action[ACTION_SIZE];
    b0_compute_action(board, &replay->agent, record->observation, unused_action);
    /* The next transition results from the recorded action, not from this one. */
    replay->agent.action_info = record->action_info;
}

static bool are_all_finite(const float *values, uint32_t count) {
    bool finite = true;
    for (uint32_t i = 0; i < count; i++) finite &= values[i] - values[i] == 0.0f;
    return finite;
}

static void finish_replay(b0_board *board) {
    b0_replay *replay = &board->replay;
    b0_policy_blob *policy = board->policy;
    replay->active = false;
    board->kind->export_policy(&replay->agent, &board->model, policy->values);
    policy->first_unlearned = replay->end_sequence;
    policy->last_job = replay->job;
    if (!are_all_finite(policy->values, board->model.buffer_sizes.policy_bytes / 4) ||
        !b0_store_policy(board)) {
        replay->result = REPLAY_NOT_STORED;
        board->has_agent = b0_load_policy(board);
    } else if (!board->episode.agent.learning) { /* an online learner already has these updates */
        b0_import_policy(board, &board->episode.agent);
    }
}

void b0_continue_replay(b0_board *board) {
    b0_replay *replay = &board->replay;
    for (int i = 0; i < RECORDS_PER_POLL && replay->next_sequence < replay->end_sequence; i++) {
        b0_record record;
        b0_record_status status = b0_read_record(board, replay->next_sequence++, &record);
        if (status == UNREADABLE) { /* nothing is stored, so the next replay retries every record */
            replay->active = false;
            replay->result = REPLAY_CARD_FAILED;
            replay->records_learned = 0;
            return;
        }
        if (status == VALID)
            replay_record(board, &record);
        else
            reset_replay_state(board, BURN_IN);
    }
    if (replay->next_sequence >= replay->end_sequence) finish_replay(board);
}
