/* `being0`: the paper's policy-gradient learner. See agents/being0/policy_gradient.py. */
#include "portable_math.h"

#include "frames.h"
#include "kind.h"

enum { CANDIDATE_COUNT = WIDTH + 1 };
enum { CANDIDATES = HEADS + 1, SETTINGS };
/* Each row has one entry per hidden unit, plus a bias. A policy takes two rows. */
enum {
    MEAN,
    VARIANCE,
    PREDICTOR,
    POLICY,
    INITIAL_POLICY = POLICY + 2,
    FEATURES = INITIAL_POLICY + 2
};
enum { TRIAL_STEPS = 20, SCORED_STEPS = 10, MAX_AGE = 1 << 30 };

#define VARIANCE_FLOOR 1e-4f

/* The first four fields are booleans, stored as 0 or 1. */
typedef struct {
    float policy_gradient, self_model, charge_gate, standardize;
    float exploration, policy_rates[ACTION_SIZE];
    float predictor_rate, effort_rate, error_rate, self_model_rate;
} learner_settings;

/* The stored policy is this struct without its last row. */
typedef struct {
    uint32_t age;
    float effort_weight, error_variance, trial_score, best_score;
    float rows[];
} learner_data;

static const learner_settings *get_settings(const b0_model *model) {
    return (const learner_settings *)model->frozen[SETTINGS];
}

static uint32_t get_row_length(const b0_model *model) { return model->sizes[UNITS] + 1u; }

static float *get_row(const b0_agent_state *agent, const b0_model *model, uint32_t index) {
    return ((learner_data *)agent->data)->rows + index * get_row_length(model);
}

static const float *get_candidate(const b0_model *model, uint32_t candidate_id) {
    return model->frozen[CANDIDATES] + (candidate_id - 1) * ACTION_SIZE * get_row_length(model);
}

static float compute_averaging_rate(uint32_t sample_count, float min_rate) {
    float rate = b0_reciprocal((float)(int32_t)sample_count);
    return rate > min_rate ? rate : min_rate;
}

static void update_policy(b0_agent_state *agent, const b0_model *model, b0_transition transition) {
    const learner_settings *settings = get_settings(model);
    const float *features = get_row(agent, model, FEATURES);
    learner_data *data = agent->data;
    uint32_t length = get_row_length(model);
    float *predictor = get_row(agent, model, PREDICTOR);
    float effort = transition.effort_change;
    float error = b0_flush_to_zero(transition.reward_change - b0_dot(predictor, features, length) -
                                   data->effort_weight * effort);
    float step_size =
        settings->predictor_rate * error * b0_reciprocal(b0_dot(features, features, length));
    for (uint32_t j = 0; j < length; j++) predictor[j] += step_size * features[j];
    data->effort_weight +=
        settings->effort_rate * error * effort * b0_reciprocal(1.0f + effort * effort);

    float rate = compute_averaging_rate(data->age + 1, settings->error_rate);
    float drift = rate * (error * error - data->error_variance);
    data->error_variance = b0_flush_to_zero(data->error_variance + drift);
    float advantage = b0_clip(error * b0_inverse_sqrt(data->error_variance + 1e-12f), -3.0f, 3.0f);
    for (uint32_t action_index = 0; action_index < ACTION_SIZE; action_index++) {
        float *policy = get_row(agent, model, POLICY + action_index);
        step_size = settings->policy_rates[action_index] * advantage *
                    agent->action_info.noise[action_index];
        for (uint32_t j = 0; j < length; j++) policy[j] += step_size * features[j];
    }
}

static uint16_t get_trial_candidate(const b0_agent_state *agent, const b0_model *model) {
    uint32_t candidate_id = ((const learner_data *)agent->data)->age / TRIAL_STEPS + 1;
    return agent->learning && candidate_id <= model->sizes[CANDIDATE_COUNT] ? (uint16_t)candidate_id
                                                                            : 0;
}

static void score_candidate(b0_agent_state *agent, const b0_model *model) {
    learner_data *data = agent->data;
    uint32_t candidate_id = get_trial_candidate(agent, model);
    uint32_t trial_step = data->age % TRIAL_STEPS + 1;
    /* Replay may include a step in which a different candidate acted. */
    if (candidate_id == 0 || candidate_id != agent->action_info.candidate) return;
    if (trial_step > TRIAL_STEPS - SCORED_STEPS) data->trial_score += agent->reward;
    if (trial_step < TRIAL_STEPS) return;
    if (candidate_id == 1 || data->trial_score > data->best_score) {
        data->best_score = data->trial_score;
        b0_copy(get_row(agent, model, INITIAL_POLICY), get_candidate(model, candidate_id),
                4 * ACTION_SIZE * get_row_length(model));
    }
    data->trial_score = 0.0f;
}

/* Updates the hidden state's mean and variance. Returns its mean squared z-score (the surprise). */
static float update_self_model(b0_agent_state *agent, const b0_model *model) {
    uint32_t age = ((const learner_data *)agent->data)->age;
    int32_t units = model->sizes[UNITS];
    float *mean = get_row(agent, model, MEAN);
    float *variance = get_row(agent, model, VARIANCE);
    float min_rate = get_settings(model)->self_model_rate;
    float total = 0.0f;
    float mean_rate = agent->learning ? compute_averaging_rate(age + 1, min_rate) : 0.0f;
    float variance_rate = agent->learning ? compute_averaging_rate(age + 10, min_rate) : 0.0f;
    for (int32_t j = 0; j < units; j++) {
        float deviation = b0_flush_to_zero(agent->state[j] - mean[j]);
        total += deviation * deviation * b0_reciprocal(variance[j] + VARIANCE_FLOOR);
        mean[j] += mean_rate * deviation;
        variance[j] =
            b0_flush_to_zero(variance[j] + variance_rate * (deviation * deviation - variance[j]));
    }
    return total * b0_reciprocal((float)units);
}

static void extract_features(b0_agent_state *agent, const b0_model *model) {
    const float *mean = get_row(agent, model, MEAN);
    const float *variance = get_row(agent, model, VARIANCE);
    int32_t units = model->sizes[UNITS];
    float *features = get_row(agent, model, FEATURES);
    float scale = b0_inverse_sqrt((float)units);
    for (int32_t j = 0; j < units; j++)
        if (get_settings(model)->standardize != 0.0f)
            features[j] =
                scale * (agent->state[j] - mean[j]) * b0_inverse_sqrt(variance[j] + VARIANCE_FLOOR);
        else
            features[j] = 5.0f * scale * agent->state[j];
    features[units] = 1.0f;
}

static void sample_action(b0_agent_state *agent, const b0_model *model, float noise_scale,
                          float *action) {
    uint32_t length = get_row_length(model);
    uint16_t candidate_id = get_trial_candidate(agent, model);
    agent->action_info.candidate = candidate_id;
    const float *features = get_row(agent, model, FEATURES);
    const float *learned = get_row(agent, model, POLICY);
    const float *initial =
        candidate_id ? get_candidate(model, candidate_id) : get_row(agent, model, INITIAL_POLICY);
    b0_draw_gaussian_pair(&agent->rng, agent->action_info.noise);
    for (int action_index = 0; action_index < ACTION_SIZE;
         action_index++, learned += length, initial += length) {
        float preactivation = 0.0f;
        for (uint32_t j = 0; j < length; j++)
            preactivation += (learned[j] + initial[j]) * features[j];
        action[action_index] =
            b0_clip(b0_tanh(preactivation) + noise_scale * agent->action_info.noise[action_index],
                    -1.0f, 1.0f);
    }
}

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    const learner_settings *settings = get_settings(model);
    learner_data *data = agent->data;
    b0_transition transition = b0_observe_transition(agent, observation);
    if (agent->learning && transition.is_valid) {
        if (settings->policy_gradient != 0.0f) update_policy(agent, model, transition);
        score_candidate(agent, model);
        if (data->age < MAX_AGE) data->age++;
    }
    b0_step_cell(model, agent->state, observation);
    float surprise = update_self_model(agent, model);
    float noise_scale = settings->exploration;
    extract_features(agent, model);
    if (settings->self_model != 0.0f) noise_scale *= b0_clip(b0_sqrt(surprise), 0.5f, 2.0f);
    if (settings->charge_gate != 0.0f)
        noise_scale *= b0_clip((observation[CHARGE] - 0.2f) * (float)(1 / 0.3), 0.3f, 1.0f);
    sample_action(agent, model, noise_scale, action);
}

static void get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    uint32_t length = sizes[UNITS] + 1u;
    b0_get_cell_buffer_sizes(sizes, buffer_sizes);
    buffer_sizes->frozen[CANDIDATES] = length * ACTION_SIZE * sizes[CANDIDATE_COUNT];
    buffer_sizes->frozen[SETTINGS] = sizeof(learner_settings) / 4;
    buffer_sizes->policy_bytes = (uint32_t)sizeof(learner_data) + 4 * FEATURES * length;
    buffer_sizes->data_bytes = buffer_sizes->policy_bytes + 4 * length;
}

static void import_policy(b0_agent_state *agent, const b0_model *model, const void *policy) {
    b0_copy(agent->data, policy, model->buffer_sizes.policy_bytes);
}

static void export_policy(const b0_agent_state *agent, const b0_model *model, void *policy) {
    b0_copy(policy, agent->data, model->buffer_sizes.policy_bytes);
}

const b0_kind b0_kind_being0 = {.get_buffer_sizes = get_buffer_sizes,
                                .compute_action = compute_action,
                                .import_policy = import_policy,
                                .export_policy = export_policy};
