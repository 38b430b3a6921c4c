/* Estimation of which action turns the robot, and with which sign. See agents/being0/wiring.py.
 * The estimate is in `b0_agent_state.action_info.wiring`. */
#ifndef B0_WIRING_H
#define B0_WIRING_H

#include "kind.h"

enum { TURN_REVERSED = 1, FORWARD_REVERSED = 2, SWAPPED = 4 };

typedef struct {
    float decay, limit, margin;
} b0_wiring_config;

/* Zeroed at the start of each episode. */
typedef struct {
    float last_left, last_right, sums[ACTION_SIZE], squares[ACTION_SIZE];
} b0_wiring_estimator;

/* Returns whether either panel is unlit. */
bool b0_is_dark(float left, float right);
void b0_identify_turn_wiring(b0_agent_state *agent, b0_wiring_estimator *estimator,
                             const b0_wiring_config *config, const float *observation);
/* Computes the action that produces `turn` and `forward` under the estimated wiring. */
void b0_apply_wiring(const b0_agent_state *agent, float turn, float forward, float *action);

#endif
