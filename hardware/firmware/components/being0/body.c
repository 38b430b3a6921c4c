#include "portable_math.h"

#include "body.h"
#include "calibration.h"

#define TAN_30 0.57735027f
/* Full turn plus full forward is a wheel's full duty, so mixing never saturates. */
#define DUTY_PER_ACTION (0.5f * B0_FULL_DUTY)

static int32_t apply_soft_start(int32_t current_duty, float action) {
    int32_t magnitude = (int32_t)(DUTY_PER_ACTION * b0_abs(action) + 0.5f);
    int32_t target_duty = action < 0.0f ? -magnitude : magnitude;
    int32_t max_duty = (current_duty > 0 ? current_duty : 0) + B0_SOFT_START;
    int32_t min_duty = (current_duty < 0 ? current_duty : 0) - B0_SOFT_START;
    return target_duty > max_duty ? max_duty : target_duty < min_duty ? min_duty : target_duty;
}

void b0_update_wheels(b0_wheels *wheels, const float action[ACTION_SIZE]) {
    float turn = b0_clip(action[TURN], -1.0f, 1.0f);
    float forward = b0_clip(action[FORWARD], -1.0f, 1.0f);
    bool is_valid = turn == turn && forward == forward; /* false for NaN */
    wheels->left = is_valid ? apply_soft_start(wheels->left, forward - turn) : 0;
    wheels->right = is_valid ? apply_soft_start(wheels->right, forward + turn) : 0;
}

/* Slow decay: one input stays high, and the motor brakes while both are high. In fast decay,
 * speed is strongly nonlinear in duty. With both low, the motor coasts. */
static void compute_bridge_inputs(int32_t duty, uint16_t inputs[2]) {
    int32_t full_duty = B0_FULL_DUTY;
    inputs[0] = (uint16_t)(duty > 0 ? full_duty : duty < 0 ? full_duty + duty : 0);
    inputs[1] = (uint16_t)(duty < 0 ? full_duty : duty > 0 ? full_duty - duty : 0);
}

void b0_compute_duties(const b0_wheels *wheels, const b0_calibration *calibration,
                       uint16_t duties[4]) {
    uint32_t wiring = calibration->wiring;
    uint32_t left_offset = wiring & MOTORS_SWAPPED ? 2 : 0;
    compute_bridge_inputs(wiring & LEFT_REVERSED ? -wheels->left : wheels->left,
                          duties + left_offset);
    compute_bridge_inputs(wiring & RIGHT_REVERSED ? -wheels->right : wheels->right,
                          duties + 2 - left_offset);
}

static float compute_panel_voltage(const b0_readings *readings, const b0_calibration *calibration,
                                   int side) {
    int pin = calibration->wiring & PANELS_SWAPPED ? 1 - side : side;
    float fraction = (float)readings->panel_millivolts[pin] * (1.0f / B0_PANEL_FULL_MILLIVOLTS);
    return b0_clip(calibration->panel_gain[side] * fraction + calibration->panel_offset[side], 0.0f,
                   1.0f);
}

static float compute_current(const b0_readings *readings, const b0_wheels *wheels,
                             const b0_calibration *calibration) {
    float raw_current = (float)readings->battery_shunt * (1.0f / B0_SHUNT_PER_CURRENT);
    float motor_offset = calibration->motor_offset[0] * b0_abs((float)wheels->left) +
                         calibration->motor_offset[1] * b0_abs((float)wheels->right);
    return calibration->meter_gain * raw_current + calibration->meter_offset +
           motor_offset * (1.0f / B0_FULL_DUTY);
}

void b0_compute_observation(const b0_readings *readings, const b0_wheels *wheels,
                            const b0_calibration *calibration, bool camera, bool dim_panels,
                            float observation[OBSERVATION_SIZE]) {
    float left = dim_panels ? 0.0f : compute_panel_voltage(readings, calibration, 0);
    float right = dim_panels ? 0.0f : compute_panel_voltage(readings, calibration, 1);
    float charge = (float)(readings->battery_bus - B0_BATTERY_EMPTY) *
                   (1.0f / (B0_BATTERY_FULL - B0_BATTERY_EMPTY));
    float bearing_sin =
        calibration->wiring & CAMERA_MIRRORED ? -readings->bearing.sin : readings->bearing.sin;
    bool has_bearing = camera && (readings->valid & B0_CAMERA);
    observation[PANEL_LEFT] = left;
    observation[PANEL_RIGHT] = right;
    observation[PANEL_DIFFERENCE] = left - right;
    observation[PANEL_MEAN] = 0.5f * (left + right);
    observation[CHARGE] = b0_clip(charge, 0.0f, 1.0f);
    observation[CURRENT] = b0_clip(compute_current(readings, wheels, calibration), -5.0f, 5.0f);
    observation[CAMERA_SIN] = has_bearing ? bearing_sin : 0.0f;
    observation[CAMERA_COS] = has_bearing ? readings->bearing.cos : 0.0f;
    observation[GLOW] = 0.0f;
    observation[AUDIO] = 0.0f;
    observation[APPLIED_TURN] =
        b0_clip((float)(wheels->right - wheels->left) * (1.0f / B0_FULL_DUTY), -1.0f, 1.0f);
    observation[APPLIED_FORWARD] =
        b0_clip((float)(wheels->right + wheels->left) * (1.0f / B0_FULL_DUTY), -1.0f, 1.0f);
}

b0_bearing b0_find_lamp(const uint8_t *luma, uint32_t width, uint32_t height) {
    int32_t pixel_count = 0;
    int32_t column_sum = 0; /* cannot overflow up to a bright frame of 1600 × 1200 */
    for (uint32_t row = 0; row < height; row++)
        for (uint32_t column = 0; column < width; column++)
            if (luma[row * width + column] > B0_LUMA_THRESHOLD) {
                pixel_count++;
                column_sum += (int32_t)column;
            }
    if (pixel_count == 0) return (b0_bearing){0.0f, 0.0f};
    float center = (float)column_sum * b0_reciprocal((float)pixel_count) + 0.5f;
    float tangent = TAN_30 * (1.0f - 2.0f * center * b0_reciprocal((float)(int32_t)width));
    float cos = b0_clip(b0_inverse_sqrt(1.0f + tangent * tangent), 0.0f, 1.0f);
    return (b0_bearing){tangent * cos, cos};
}
