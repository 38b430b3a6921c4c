#include "portable_math.h"

#include "wiring.h"

#define DARK_THRESHOLD 0.01f

bool b0_is_dark(float left, float right) {
    return left <= DARK_THRESHOLD || right <= DARK_THRESHOLD;
}

static float compute_explained_variance(const b0_wiring_estimator *estimator, int i) {
    return estimator->sums[i] * estimator->sums[i] * b0_reciprocal(estimator->squares[i] + 1e-6f);
}

void b0_identify_turn_wiring(b0_agent_state *agent, b0_wiring_estimator *estimator,
                             const b0_wiring_config *config, const float *observation) {
    float left = b0_flush_to_zero(observation[PANEL_LEFT]),
          right = b0_flush_to_zero(observation[PANEL_RIGHT]);
    float last_left = estimator->last_left;
    float last_right = estimator->last_right;
    estimator->last_left = left;
    estimator->last_right = right;
    if (b0_is_dark(left, right) && b0_is_dark(last_left, last_right)) return;
    float scale = b0_reciprocal(left * left + right * right +
                                (last_left * last_left + last_right * last_right));
    float rotation =
        b0_clip((last_left * right - last_right * left) * scale, -config->limit, config->limit);
    for (int i = 0; i < ACTION_SIZE; i++) {
        float applied = b0_flush_to_zero(observation[APPLIED_TURN + i]);
        estimator->sums[i] =
            b0_flush_to_zero(config->decay * estimator->sums[i] + applied * rotation);
        estimator->squares[i] =
            b0_flush_to_zero(config->decay * estimator->squares[i] + applied * applied);
    }
    float variance_difference = compute_explained_variance(estimator, FORWARD) -
                                compute_explained_variance(estimator, TURN);
    if (b0_abs(variance_difference) > config->margin) {
        agent->action_info.wiring &= FORWARD_REVERSED;
        if (variance_difference > 0.0f) agent->action_info.wiring |= SWAPPED;
        if (estimator->sums[variance_difference > 0.0f ? FORWARD : TURN] < 0.0f)
            agent->action_info.wiring |= TURN_REVERSED;
    }
}

void b0_apply_wiring(const b0_agent_state *agent, float turn, float forward, float *action) {
    int wiring = agent->action_info.wiring;
    int turn_index = wiring & SWAPPED ? FORWARD : TURN;
    action[turn_index] = wiring & TURN_REVERSED ? -turn : turn;
    action[1 - turn_index] = wiring & FORWARD_REVERSED ? -forward : forward;
}
