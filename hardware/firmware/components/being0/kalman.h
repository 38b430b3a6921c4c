/* The Kalman learner, shared by `kalman` and `forager`. See agents/being0/kalman.py. */
#ifndef B0_KALMAN_H
#define B0_KALMAN_H

#include "kind.h"

enum {
    PROJECTION_COUNT = 16,
    FEATURE_COUNT = PROJECTION_COUNT + 1,
    SLOW_WEIGHT_COUNT = 2 * FEATURE_COUNT + 1,
    WEIGHT_COUNT = SLOW_WEIGHT_COUNT + 3
};
enum { PROJECTION = HEADS + 1 };

/* The fields are the keys of the host's constants. A pair holds the values for a noise-free
 * meter and for a noisy one. A `*_memory` is a decay factor per step. */
typedef struct {
    float turn_prior, fast_turn_prior, forward_prior, fast_forward_prior;
    float fast_turn_memory, fast_forward_memory, fast_drift_prior, fast_drift_memory;
    float error_rate, error_floor, gauge_rate, half_doubt_variance;
    float newborn_noise, newborn_noise_memory, turn_noise_memory;
    float trace_memory[2], caution[2], turn_gain[2], full_speed_slope[2];
    float turn_noise[2], forward_noise[2], forward_noise_memory[2];
} b0_kalman_config;

/* `b0_agent_state.data` starts with this struct. */
typedef struct {
    float weights[WEIGHT_COUNT], covariance[WEIGHT_COUNT][WEIGHT_COUNT], error_variance,
        meter_variance;
    float regressors[WEIGHT_COUNT], features[FEATURE_COUNT], target, innovation;
    float noise[ACTION_SIZE], newborn_noise;
} b0_kalman_filter;

void b0_kalman_get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes);
void b0_kalman_reset_state(b0_agent_state *agent, const b0_kalman_config *config);
void b0_kalman_compute_action(b0_agent_state *agent, const b0_model *model,
                              const b0_kalman_config *config, const float *observation,
                              float *action);
void b0_kalman_import_policy(b0_agent_state *agent, const b0_model *model, const void *policy);
void b0_kalman_export_policy(const b0_agent_state *agent, const b0_model *model, void *policy);

#endif
