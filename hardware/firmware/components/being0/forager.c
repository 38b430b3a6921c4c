/* `forager`: the Kalman learner, with its inputs and actions corrected for the estimated wiring. */
#include "portable_math.h"

#include "kalman.h"
#include "wiring.h"

enum { CONSTANTS = PROJECTION + 1 };

typedef struct {
    b0_kalman_config filter;
    b0_wiring_config estimator;
} forager_config;

typedef struct {
    b0_kalman_filter filter;
    b0_wiring_estimator estimator;
} forager_data;

static void get_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes) {
    b0_kalman_get_buffer_sizes(sizes, buffer_sizes);
    buffer_sizes->frozen[CONSTANTS] = sizeof(forager_config) / 4;
    buffer_sizes->data_bytes = sizeof(forager_data);
}

static void compute_action(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action) {
    const forager_config *config = (const forager_config *)model->frozen[CONSTANTS];
    b0_identify_turn_wiring(agent, &((forager_data *)agent->data)->estimator, &config->estimator,
                            observation);
    int wiring = agent->action_info.wiring;
    int turn_index = wiring & SWAPPED ? FORWARD : TURN;
    float corrected[OBSERVATION_SIZE];
    float turn = observation[APPLIED_TURN + turn_index];
    for (int i = 0; i < APPLIED_TURN; i++) corrected[i] = observation[i];
    corrected[APPLIED_TURN] = wiring & TURN_REVERSED ? -turn : turn;
    corrected[APPLIED_FORWARD] = observation[APPLIED_FORWARD - turn_index];
    b0_kalman_compute_action(agent, model, &config->filter, corrected, action);
    b0_apply_wiring(agent, action[TURN], action[FORWARD], action);
}

static void reset_state(b0_agent_state *agent, const b0_model *model) {
    b0_kalman_reset_state(agent, &((const forager_config *)model->frozen[CONSTANTS])->filter);
    ((forager_data *)agent->data)->estimator = (b0_wiring_estimator){0};
}

const b0_kind b0_kind_forager = {.get_buffer_sizes = get_buffer_sizes,
                                 .compute_action = compute_action,
                                 .reset_state = reset_state,
                                 .import_policy = b0_kalman_import_policy,
                                 .export_policy = b0_kalman_export_policy};
