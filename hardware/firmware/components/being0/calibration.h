/* The scales of the parts that the manual lists. `creaturegym board calibrate` corrects those of
 * the panels and the shunt, with no rebuild. The virtual board reads this file too. */
#ifndef B0_CALIBRATION_H
#define B0_CALIBRATION_H

/* A panel's voltage at the ADC pin under maximum illumination. */
#define B0_PANEL_FULL_MILLIVOLTS 3000
/* The INA226's bus readings for an empty and a full battery: 3.3 V and 4.2 V. */
#define B0_BATTERY_EMPTY 2640
#define B0_BATTERY_FULL 3360
/* The shunt reading for an observed current of 1. The learners expect about 0.8 at the lamp. */
#define B0_SHUNT_PER_CURRENT 8192
/* The maximum increase of a wheel's duty per step, out of 1023. */
#define B0_SOFT_START 384
/* Pixels brighter than this belong to the lamp. */
#define B0_LUMA_THRESHOLD 200

#endif
