/* `kalman`: a filter that predicts how each action changes the charge rate. */
#include "portable_math.h"

#include "kalman.h"

enum {
    TURN_WEIGHTS = 0,
    FORWARD_WEIGHTS = FEATURE_COUNT,
    EFFORT = 2 * FEATURE_COUNT,
    FAST_TURN,
    FAST_FORWARD,
    FAST_DRIFT
};
enum { SETTLING_STEPS = 5 };

typedef struct {
    float weights[SLOW_WEIGHT_COUNT];
    float covariance[SLOW_WEIGHT_COUNT][SLOW_WEIGHT_COUNT];
    float error_variance, meter_variance;
} kalman_policy;

/* Returns 0 for a noise-free meter, and approaches 1 as its variance grows. */
static float compute_noise_level(const b0_kalman_filter *filter, const b0_kalman_config *config) {
    float variance = filter->meter_variance > 0.0f ? filter->meter_variance : 0.0f;
    return variance * b0_reciprocal(variance + config->half_doubt_variance);
}

static float interpolate(const float endpoints[2], float noise_level) {
    return endpoints[0] + (endpoints[1] - endpoints[0]) * noise_level;
}

static float compute_error(const b0_kalman_filter *filter) {
    return b0_flush_to_zero(filter->target -
                            b0_dot(filter->weights, filter->regressors, WEIGHT_COUNT));
}

static void decay_traces(b0_kalman_filter *filter, float trace) {
    float *x = filter->regressors;
    for (int i = 0; i < WEIGHT_COUNT; i++) x[i] = b0_flush_to_zero(trace * x[i]);
    filter->target = b0_flush_to_zero(trace * filter->target);
}

static void accumulate_transition(b0_kalman_filter *filter, const b0_kalman_config *config,
                                  b0_transition transition) {
    float *x = filter->regressors;
    float turn = config->turn_prior * transition.turn;
    float forward = config->forward_prior * transition.forward;
    for (int i = 0; i < FEATURE_COUNT; i++) {
        x[TURN_WEIGHTS + i] += turn * filter->features[i];
        x[FORWARD_WEIGHTS + i] += forward * filter->features[i];
    }
    x[EFFORT] += transition.effort_change;
    x[FAST_TURN] += config->fast_turn_prior * transition.turn;
    x[FAST_FORWARD] += config->fast_forward_prior * transition.forward;
    x[FAST_DRIFT] += config->fast_drift_prior;
    filter->target += transition.reward_change;
}

/* Meter noise makes successive innovations anticorrelated, which gives its variance. */
static void update_meter_variance(b0_kalman_filter *filter, const b0_kalman_config *config,
                                  float innovation, bool settled) {
    if (settled) {
        float drift =
            config->gauge_rate * (-innovation * filter->innovation - filter->meter_variance);
        filter->meter_variance = b0_flush_to_zero(filter->meter_variance + drift);
    }
    filter->innovation = innovation;
}

/* The Kalman filter's measurement update. */
static void update_filter(b0_kalman_filter *filter, const b0_kalman_config *config, float error,
                          float noise_level) {
    const float *x = filter->regressors;
    float gain[WEIGHT_COUNT] = {0};
    float drift = config->error_rate * (error * error - filter->error_variance);
    filter->error_variance = b0_flush_to_zero(filter->error_variance + drift);
    b0_accumulate_matvec((const float *)filter->covariance, x, WEIGHT_COUNT, gain, WEIGHT_COUNT);
    float predicted_variance = b0_dot(x, gain, WEIGHT_COUNT);
    float noise =
        interpolate(config->caution, noise_level) * filter->error_variance + config->error_floor;
    float scale = b0_inverse_sqrt((predicted_variance > 0.0f ? predicted_variance : 0.0f) + noise);
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        gain[i] = b0_flush_to_zero(gain[i] * scale);
        filter->weights[i] += gain[i] * (error * scale);
    }
    for (int i = 0; i < WEIGHT_COUNT; i++)
        for (int j = 0; j < WEIGHT_COUNT; j++)
            filter->covariance[i][j] =
                b0_flush_to_zero(filter->covariance[i][j] - gain[i] * gain[j]);
}

static void decay_fast_weight(b0_kalman_filter *filter, int i, float decay) {
    filter->weights[i] = b0_flush_to_zero(decay * filter->weights[i]);
    float variance = decay * decay * filter->covariance[i][i] + (1.0f - decay * decay);
    for (int j = 0; j < WEIGHT_COUNT; j++) {
        float decayed = decay * filter->covariance[i][j];
        filter->covariance[i][j] = decayed;
        filter->covariance[j][i] = decayed;
    }
    filter->covariance[i][i] = variance;
}

static void learn_transition(b0_agent_state *agent, const b0_kalman_config *config,
                             float noise_level, b0_transition transition) {
    b0_kalman_filter *filter = agent->data;
    decay_traces(filter, interpolate(config->trace_memory, noise_level));
    float old_error = compute_error(filter);
    accumulate_transition(filter, config, transition);
    float error = compute_error(filter);
    update_meter_variance(filter, config, b0_flush_to_zero(error - old_error),
                          agent->consecutive_steps > SETTLING_STEPS);
    update_filter(filter, config, error, noise_level);
    decay_fast_weight(filter, FAST_TURN, config->fast_turn_memory);
    decay_fast_weight(filter, FAST_FORWARD, config->fast_forward_memory);
    decay_fast_weight(filter, FAST_DRIFT, config->fast_drift_memory);
}

/* One step of an AR(1) process with unit variance. */
static float step_noise_process(float noise, float decay, float gaussian) {
    return decay * noise + b0_sqrt(1.0f - decay * decay) * gaussian;
}

static void sample_action(b0_agent_state *agent, const b0_kalman_config *config, float noise_level,
                          float *action) {
    b0_kalman_filter *filter = agent->data;
    const float *weights = filter->weights;
    const float *features = filter->features;
    float turn = config->turn_prior * b0_dot(features, weights + TURN_WEIGHTS, FEATURE_COUNT);
    float forward =
        config->forward_prior * b0_dot(features, weights + FORWARD_WEIGHTS, FEATURE_COUNT);
    if (agent->learning) {
        turn += config->fast_turn_prior * weights[FAST_TURN];
        forward += config->fast_forward_prior * weights[FAST_FORWARD];
    }
    float draws[2];
    float *noise = filter->noise;
    b0_draw_gaussian_pair(&agent->rng, draws);
    noise[TURN] = step_noise_process(noise[TURN], config->turn_noise_memory, draws[0]);
    noise[FORWARD] = step_noise_process(
        noise[FORWARD], interpolate(config->forward_noise_memory, noise_level), draws[1]);
    float turn_noise =
        (interpolate(config->turn_noise, noise_level) + filter->newborn_noise) * noise[TURN];
    float forward_noise = interpolate(config->forward_noise, noise_level) * noise[FORWARD];
    filter->newborn_noise = b0_flush_to_zero(config->newborn_noise_memory * filter->newborn_noise);

    turn *= interpolate(config->turn_gain, noise_level);
    forward *= b0_reciprocal(interpolate(config->full_speed_slope, noise_level));
    action[TURN] = b0_clip(b0_clip(turn, -1.0f, 1.0f) + turn_noise, -1.0f, 1.0f);
    action[FORWARD] = b0_clip(b0_clip(forward, -1.0f, 1.0f) + forward_noise, -1.0f, 1.0f);
}

void b0_kalman_compute_action(b0_agent_state *agent, const b0_model *model,
                              const b0_kalman_config *config, const float *observation,
                              float *action) {
    b0_kalman_filter *filter = agent->data;
    float noise_level = compute_noise_level(filter, config);
    b0_transition transition = b0_observe_transition(agent, observation);
    if (agent->learning && transition.is_valid)
        learn_transition(agent, config, noise_level, transition);
    b0_step_cell(model, agent->state, observation);
    for (int i = 0; i < PROJECTION_COUNT; i++) filter->features[i] = 0.0f;
    b0_accumulate_matvec(model->frozen[PROJECTION], agent->state, model->sizes[UNITS],
                         filter->features, PROJECTION_COUNT);
    sample_action(agent, config, noise_level, action);
}

/* Resets the fast weights to their prior. */
static void reset_fast_weights(b0_kalman_filter *filter) {
    for (int i = SLOW_WEIGHT_COUNT; i < WEIGHT_COUNT; i++) {
        filter->weights[i] = 0.0f;
        for (int j = 0; j < WEIGHT_COUNT; j++) {
            filter->covariance[j][i] = 0.0f;
            filter->covariance[i][j] = 0.0f;
        }
        filter->covariance[i][i] = 1.0f;
    }
}

void b0_kalman_reset_state(b0_agent_state *agent, const b0_kalman_config *config) {
    b0_kalman_filter *filter = agent->data;
    reset_fast_weights(filter);
    for (int i = 0; i < WEIGHT_COUNT; i++) filter->regressors[i] = 0.0f;
    filter->features[PROJECTION_COUNT] = 1.0f;
    filter->target = 0.0f;
    filter->noise[TURN] = 0.0f;
    filter->noise[FORWARD] = 0.0f;
    filter->newborn_noise = config->newborn_noise;
}

void b0_kalman_import_policy(b0_agent_state *agent, const b0_model *model, const void *policy) {
    (void)model;
    b0_kalman_filter *filter = agent->data;
    const kalman_policy *stored = policy;
    reset_fast_weights(filter);
    filter->error_variance = stored->error_variance;
    filter->meter_variance = stored->meter_variance;
    for (int i = 0; i < SLOW_WEIGHT_COUNT; i++) {
        filter->weights[i] = stored->weights[i];
        for (int j = 0; j < SLOW_WEIGHT_COUNT; j++)
            filter->covariance[i][j] = stored->covariance[i][j];
    }
}

void b0_kalman_export_policy(const b0_agent_state *agent, const b0_model *model, void *policy) {
    (void)model;
    const b0_kalman_filter *filter = agent->data;
    kalman_policy *stored = policy;
    stored->error_variance = filter->error_variance;
    stored->meter_variance = filter->meter_variance;
    for (int i = 0; i < SLOW_WEIGHT_COUNT; i++) {
        stored->weights[i] = filter->weights[i];
        for (int j = 0; j < SLOW_WEIGHT_COUNT; j++)
            stored->covariance[i][j] = filter->covariance[i][j];
    }
}

void b0_kalman_get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    b0_get_cell_buffer_sizes(sizes, buffer_sizes);
    buffer_sizes->frozen[PROJECTION] = (uint32_t)sizes[UNITS] * PROJECTION_COUNT;
    buffer_sizes->data_bytes = sizeof(b0_kalman_filter);
    buffer_sizes->policy_bytes = sizeof(kalman_policy);
}

/* `kalman`'s constants are compiled in, because version 1 of the weights had no field for them. */
static const b0_kalman_config kalman_config = {
    .turn_prior = 0.0163f,
    .fast_turn_prior = 0.00945f,
    .forward_prior = 3.46e-05f,
    .fast_forward_prior = 0.000617f,
    .fast_turn_memory = 0.942f,
    .fast_forward_memory = 0.995f,
    .fast_drift_prior = 0.000152f,
    .fast_drift_memory = 0.998f,
    .error_rate = 0.168f,
    .error_floor = 1.35e-05f,
    .gauge_rate = 0.008f,
    .half_doubt_variance = 1.86e-05f,
    .newborn_noise = 1.33f,
    .newborn_noise_memory = 0.987f,
    .turn_noise_memory = 0.965f,
    .trace_memory = {0.566f, 0.993f},
    .caution = {1.0f, 4.14f},
    .turn_gain = {111.0f, 93.7f},
    .full_speed_slope = {3.72e-07f, 4.13e-06f},
    .turn_noise = {0.00825f, 0.117f},
    .forward_noise = {0.0242f, 0.211f},
    .forward_noise_memory = {0.92f, 0.994f},
};

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    b0_kalman_compute_action(agent, model, &kalman_config, observation, action);
}

static void reset_state(b0_agent_state *agent, const b0_model *model) {
    (void)model;
    b0_kalman_reset_state(agent, &kalman_config);
}

const b0_kind b0_kind_kalman = {.get_buffer_sizes = b0_kalman_get_buffer_sizes,
                                .compute_action = compute_action,
                                .reset_state = reset_state,
                                .import_policy = b0_kalman_import_policy,
                                .export_policy = b0_kalman_export_policy};
