/* Feed-forward policies: `mlp`, `linear`, and `sb3` (converted from Stable-Baselines3). */
#include "portable_math.h"

#include "kind.h"

/* The sizes start with the hidden layers' widths, up to the first 0. */
enum { MAX_HIDDEN_LAYERS = SIZE_COUNT - 2, USE_RELU = MAX_HIDDEN_LAYERS, SQUASH_OUTPUT };
enum { NORMALIZER, LAYERS };

static void get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    uint32_t input_size = OBSERVATION_SIZE;
    buffer_sizes->frozen[NORMALIZER] = sizeof(b0_normalizer) / 4;
    buffer_sizes->scratch = input_size;
    for (int layer = 0; layer < MAX_HIDDEN_LAYERS && sizes[layer] > 0; layer++) {
        buffer_sizes->frozen[LAYERS] += (1 + input_size) * sizes[layer];
        input_size = sizes[layer];
        buffer_sizes->scratch += input_size;
    }
    buffer_sizes->frozen[LAYERS] += (1 + input_size) * ACTION_SIZE;
}

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    (void)agent;
    const uint16_t *sizes = model->sizes;
    const float *matrix = model->frozen[LAYERS];
    float *inputs = model->scratch;
    uint32_t input_size = OBSERVATION_SIZE;
    b0_normalize((const b0_normalizer *)model->frozen[NORMALIZER], observation, inputs);
    for (int layer = 0; layer < MAX_HIDDEN_LAYERS && sizes[layer] > 0; layer++) {
        uint32_t width = sizes[layer];
        float *outputs = inputs + input_size;
        b0_affine(matrix, inputs, input_size, outputs, width);
        for (uint32_t j = 0; j < width; j++) {
            float sum = outputs[j];
            outputs[j] = !sizes[USE_RELU] ? b0_tanh(sum) : sum < B0_FLUSH_THRESHOLD ? 0.0f : sum;
        }
        matrix += (1 + input_size) * width;
        inputs = outputs;
        input_size = width;
    }
    b0_affine(matrix, inputs, input_size, action, ACTION_SIZE);
    for (int j = 0; j < ACTION_SIZE; j++)
        action[j] = sizes[SQUASH_OUTPUT] ? b0_tanh(action[j]) : b0_clip(action[j], -1.0f, 1.0f);
}

const b0_kind b0_kind_mlp = {.get_buffer_sizes = get_buffer_sizes,
                             .compute_action = compute_action};
const b0_kind b0_kind_linear = {.get_buffer_sizes = get_buffer_sizes,
                                .compute_action = compute_action};
const b0_kind b0_kind_sb3 = {.get_buffer_sizes = get_buffer_sizes,
                             .compute_action = compute_action};
