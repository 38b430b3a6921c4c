/* Conversions from raw sensor readings to an observation, and from an action to PWM duties. */
#ifndef B0_BODY_H
#define B0_BODY_H

#include "being0.h"
#include "kind.h"

typedef struct {
    int32_t left, right; /* signed duties */
} b0_wheels;

enum {
    PANELS_SWAPPED = 1,
    MOTORS_SWAPPED = 2,
    LEFT_REVERSED = 4,
    RIGHT_REVERSED = 8,
    CAMERA_MIRRORED = 16
};

/* How one robot differs from the wiring diagram and calibration.h. */
typedef struct {
    float panel_gain[2], panel_offset[2]; /* left, right */
    float meter_gain;                     /* negative if the shunt is reversed */
    uint32_t wiring;
    /* Version 1 ends here. The rest is added to the current, after `meter_gain`. */
    float meter_offset;    /* the board's draw, minus the simulated drain */
    float motor_offset[2]; /* each motor's draw at full duty, minus its simulated cost */
} b0_calibration;

/* Converts an action to wheel duties. Increases are rate-limited, and decreases are immediate. */
void b0_update_wheels(b0_wheels *wheels, const float action[ACTION_SIZE]);
void b0_compute_duties(const b0_wheels *wheels, const b0_calibration *calibration,
                       uint16_t duties[4]);
void b0_compute_observation(const b0_readings *readings, const b0_wheels *wheels,
                            const b0_calibration *calibration, bool camera, bool dim_panels,
                            float observation[OBSERVATION_SIZE]);

#endif
