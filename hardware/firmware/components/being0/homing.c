/* `homing`: a phototaxis controller that estimates its motor wiring online. */
#include "portable_math.h"

#include "wiring.h"

enum {
    TURN_GAIN,
    SPEED,
    PARKING_VOLTAGE,
    AIM_TOLERANCE,
    EXPECTED_RISE,
    SHORTFALL_LIMIT,
    SWEEP_MEMORY,
    SWEEP_LIMIT,
    SWEEP_MARGIN,
    PARAMETER_COUNT
};
/* Each parameter is the tanh of a weight, scaled to a (low, high) range. */
enum { WEIGHTS, RANGES };

typedef struct {
    float parameters[PARAMETER_COUNT], last_mean, shortfall;
    int32_t search_direction; /* the sign of the turn in the dark, or 0 */
    b0_wiring_estimator estimator;
} homing_data;

static void get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    (void)sizes;
    buffer_sizes->frozen[WEIGHTS] = PARAMETER_COUNT;
    buffer_sizes->frozen[RANGES] = 2 * PARAMETER_COUNT;
    buffer_sizes->data_bytes = sizeof(homing_data);
}

static void reset_state(b0_agent_state *agent, const b0_model *model) {
    homing_data *data = agent->data;
    const float *range = model->frozen[RANGES];
    *data = (homing_data){0};
    for (int i = 0; i < PARAMETER_COUNT; i++, range += 2) {
        float fraction = 0.5f + 0.5f * b0_tanh(model->frozen[WEIGHTS][i]);
        data->parameters[i] = range[0] + (range[1] - range[0]) * fraction;
    }
}

static void check_forward_wiring(b0_agent_state *agent, float mean, bool approaching) {
    homing_data *data = agent->data;
    float shortfall = data->shortfall + data->parameters[EXPECTED_RISE] - (mean - data->last_mean);
    data->shortfall = approaching && shortfall > 0.0f ? shortfall : 0.0f;
    data->last_mean = mean;
    if (data->shortfall > data->parameters[SHORTFALL_LIMIT]) {
        agent->action_info.wiring ^= FORWARD_REVERSED;
        data->shortfall = 0.0f;
    }
}

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    (void)model;
    homing_data *data = agent->data;
    const float *parameters = data->parameters;
    b0_wiring_config config = {parameters[SWEEP_MEMORY], parameters[SWEEP_LIMIT],
                               parameters[SWEEP_MARGIN]};
    b0_identify_turn_wiring(agent, &data->estimator, &config, observation);
    float difference = b0_flush_to_zero(observation[PANEL_DIFFERENCE]);
    float mean = b0_flush_to_zero(observation[PANEL_MEAN]);
    bool is_lit = !b0_is_dark(observation[PANEL_LEFT], observation[PANEL_RIGHT]);
    if (is_lit)
        data->search_direction = 0;
    else if (data->search_direction == 0)
        data->search_direction = difference < 0.0f ? -1 : 1;
    float turn = is_lit ? b0_clip(parameters[TURN_GAIN] * difference, -1.0f, 1.0f)
                        : (float)data->search_direction;
    bool is_parked = mean > parameters[PARKING_VOLTAGE];
    check_forward_wiring(agent, mean,
                         is_lit && !is_parked && b0_abs(difference) < parameters[AIM_TOLERANCE]);
    float speed = parameters[SPEED] < 1.0f ? parameters[SPEED] : 1.0f;
    b0_apply_wiring(agent, turn, is_parked ? 0.0f : speed, action);
}

const b0_kind b0_kind_homing = {.get_buffer_sizes = get_buffer_sizes,
                                .compute_action = compute_action,
                                .reset_state = reset_state};
