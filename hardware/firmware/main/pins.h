/* Pin assignments for Freenove's ESP32-S3-WROOM camera board. Its LED is on GPIO 2, and would
 * load a panel. Its RGB LED is on GPIO 48, and would interpret any pulses there as a color. */
#pragma once

#define PANEL_LEFT_CHANNEL ADC_CHANNEL_0  /* ADC1, GPIO 1 */
#define PANEL_RIGHT_CHANNEL ADC_CHANNEL_2 /* ADC1, GPIO 3 */
#define PIN_SOVEREIGN_JUMPER 48           /* low at boot: start a standalone episode */
#define PIN_INA226_SDA 47
#define PIN_INA226_SCL 21

#define PIN_DRV8833_AIN1 14 /* bridge A drives the left wheel */
#define PIN_DRV8833_AIN2 46 /* must be low to enter the loader; the DRV8833 pulls it down */
#define PIN_DRV8833_BIN1 41
#define PIN_DRV8833_BIN2 42

#define PIN_SD_CMD 38
#define PIN_SD_CLK 39
#define PIN_SD_D0 40

#define CAMERA_PINS                                                                                \
    .pin_pwdn = -1, .pin_reset = -1, .pin_xclk = 15, .pin_sccb_sda = 4, .pin_sccb_scl = 5,         \
    .pin_d0 = 11, .pin_d1 = 9, .pin_d2 = 8, .pin_d3 = 10, .pin_d4 = 12, .pin_d5 = 18,              \
    .pin_d6 = 17, .pin_d7 = 16, .pin_vsync = 6, .pin_href = 7, .pin_pclk = 13
