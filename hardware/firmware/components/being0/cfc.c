/* `cfc`: a trained CfC cell with a tanh readout. */
#include "portable_math.h"

#include "kind.h"

enum { USE_NORMALIZER = WIDTH + 1 };
enum { READOUT = HEADS + 1, NORMALIZER };

static void get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    b0_get_cell_buffer_sizes(sizes, buffer_sizes);
    buffer_sizes->frozen[READOUT] = (1u + sizes[UNITS]) * ACTION_SIZE;
    if (sizes[USE_NORMALIZER]) buffer_sizes->frozen[NORMALIZER] = sizeof(b0_normalizer) / 4;
}

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    float inputs[OBSERVATION_SIZE];
    if (model->sizes[USE_NORMALIZER]) {
        b0_normalize((const b0_normalizer *)model->frozen[NORMALIZER], observation, inputs);
        observation = inputs;
    }
    b0_step_cell(model, agent->state, observation);
    b0_affine(model->frozen[READOUT], agent->state, model->sizes[UNITS], action, ACTION_SIZE);
    /* Reproduces the rounding of the host, which scales a fraction to the action's range. */
    for (int j = 0; j < ACTION_SIZE; j++)
        action[j] = -1.0f + 0.5f * (1.0f + b0_tanh(action[j])) * 2.0f;
}

const b0_kind b0_kind_cfc = {.get_buffer_sizes = get_buffer_sizes,
                             .compute_action = compute_action};
