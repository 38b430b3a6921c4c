/* Functions that several agent kinds share. */
#include "portable_math.h"

#include "kind.h"

void b0_affine(const float *matrix, const float *inputs, uint32_t count, float *outputs,
               uint32_t width) {
    for (uint32_t j = 0; j < width; j++) outputs[j] = matrix[j];
    b0_accumulate_matvec(matrix + width, inputs, count, outputs, width);
}

void b0_get_cell_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    uint32_t units = sizes[UNITS];
    uint32_t width = sizes[WIDTH];
    buffer_sizes->frozen[BACKBONE] = (1 + OBSERVATION_SIZE + units) * width;
    buffer_sizes->frozen[HEADS] = (1 + width) * 3 * units;
    buffer_sizes->scratch = 3 * units + width;
    buffer_sizes->state = units;
}

void b0_step_cell(const b0_model *model, float *state, const float *inputs) {
    uint32_t units = model->sizes[UNITS];
    uint32_t width = model->sizes[WIDTH];
    const float *backbone = model->frozen[BACKBONE];
    float *sums = model->scratch;
    float *backbone_output = sums + 3 * units;
    float flushed[OBSERVATION_SIZE];
    for (int i = 0; i < OBSERVATION_SIZE; i++) flushed[i] = b0_flush_to_zero(inputs[i]);

    b0_affine(backbone, flushed, OBSERVATION_SIZE, backbone_output, width);
    b0_accumulate_matvec(backbone + (1 + OBSERVATION_SIZE) * width, state, units, backbone_output,
                         width);
    for (uint32_t j = 0; j < width; j++)
        backbone_output[j] = 1.7159f * b0_tanh(0.666f * backbone_output[j]);

    b0_affine(model->frozen[HEADS], backbone_output, width, sums, 3 * units);
    for (uint32_t j = 0; j < units; j++) {
        float gate = 0.5f + 0.5f * b0_tanh(0.5f * sums[2 * units + j]);
        state[j] =
            b0_flush_to_zero((1.0f - gate) * b0_tanh(sums[j]) + gate * b0_tanh(sums[units + j]));
    }
}

void b0_normalize(const b0_normalizer *normalizer, const float *observation, float *inputs) {
    for (int i = 0; i < OBSERVATION_SIZE; i++) {
        float offset =
            b0_flush_to_zero(observation[i]) - normalizer->mean[i] - normalizer->mean_remainder[i];
        float limit = normalizer->limit;
        inputs[i] = b0_flush_to_zero(b0_clip(offset * normalizer->scale[i], -limit, limit));
    }
}

b0_transition b0_observe_transition(b0_agent_state *agent, const float *observation) {
    float turn = b0_flush_to_zero(observation[APPLIED_TURN]);
    float forward = b0_flush_to_zero(observation[APPLIED_FORWARD]);
    float reward = 2.0f * b0_flush_to_zero(observation[CURRENT]);
    float effort = turn * turn + forward * forward;
    b0_transition transition = {turn, forward, reward - agent->reward, effort - agent->effort,
                                agent->consecutive_steps > 0};
    agent->reward = reward;
    agent->effort = effort;
    return transition;
}
