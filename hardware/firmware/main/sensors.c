/* The panels on the ADC, and an INA226 on the battery. */
#include "driver/i2c_master.h"
#include "esp_adc/adc_cali_scheme.h"
#include "esp_adc/adc_oneshot.h"
#include "pins.h"
#include "port.h"

#define PANEL_SAMPLES 16
#define I2C_TIMEOUT_MILLIS 5
#define INA226_ADDRESS 0x40
enum { INA226_CONFIGURATION, INA226_SHUNT, INA226_BUS };
/* Continuous mode, with 16 samples of 1.1 ms per voltage: a reading every 35 ms, within a step. */
#define INA226_SETTINGS 0x4527

static const adc_channel_t panel_channels[2] = {PANEL_LEFT_CHANNEL, PANEL_RIGHT_CHANNEL};
static adc_oneshot_unit_handle_t adc;
static adc_cali_handle_t calibration;
static i2c_master_dev_handle_t meter;
static bool meter_configured;

void sensors_init(void) {
    adc_oneshot_unit_init_cfg_t unit = {.unit_id = ADC_UNIT_1};
    adc_oneshot_chan_cfg_t channel = {.atten = ADC_ATTEN_DB_12, .bitwidth = ADC_BITWIDTH_DEFAULT};
    adc_cali_curve_fitting_config_t curve_config = {
        .unit_id = ADC_UNIT_1, .atten = channel.atten, .bitwidth = channel.bitwidth};
    ESP_ERROR_CHECK(adc_oneshot_new_unit(&unit, &adc));
    for (int i = 0; i < 2; i++)
        ESP_ERROR_CHECK(adc_oneshot_config_channel(adc, panel_channels[i], &channel));
    ESP_ERROR_CHECK_WITHOUT_ABORT(
        adc_cali_create_scheme_curve_fitting(&curve_config, &calibration));

    i2c_master_bus_config_t bus_config = {
        .i2c_port = I2C_NUM_0, /* the camera takes the other */
        .sda_io_num = PIN_INA226_SDA,
        .scl_io_num = PIN_INA226_SCL,
        .clk_source = I2C_CLK_SRC_DEFAULT,
        .glitch_ignore_cnt = 7,
        .flags.enable_internal_pullup = true,
    };
    i2c_device_config_t device = {.device_address = INA226_ADDRESS, .scl_speed_hz = 400000};
    i2c_master_bus_handle_t bus;
    ESP_ERROR_CHECK(i2c_new_master_bus(&bus_config, &bus));
    ESP_ERROR_CHECK(i2c_master_bus_add_device(bus, &device, &meter));
}

static bool read_panel(adc_channel_t channel, uint16_t *millivolts) {
    int total = 0;
    int sample;
    for (int i = 0; i < PANEL_SAMPLES; i++) {
        if (!calibration ||
            adc_oneshot_get_calibrated_result(adc, calibration, channel, &sample) != ESP_OK)
            return false;
        total += sample;
    }
    *millivolts = (uint16_t)(total / PANEL_SAMPLES);
    return true;
}

static bool read_meter(uint8_t address, uint16_t *value) {
    uint8_t bytes[2] = {0};
    esp_err_t result =
        i2c_master_transmit_receive(meter, &address, 1, bytes, 2, I2C_TIMEOUT_MILLIS);
    *value = (uint16_t)(bytes[0] << 8 | bytes[1]);
    return result == ESP_OK;
}

void sensors_read(b0_readings *readings) {
    static const uint8_t settings[] = {INA226_CONFIGURATION, INA226_SETTINGS >> 8,
                                       INA226_SETTINGS & 0xFF};
    *readings = (b0_readings){0};
    if (read_panel(panel_channels[0], &readings->panel_millivolts[0]) &&
        read_panel(panel_channels[1], &readings->panel_millivolts[1]))
        readings->valid |= B0_PANELS;

    /* After any failure the meter may have lost power, so it is configured again. */
    uint16_t shunt = 0;
    meter_configured =
        (meter_configured ||
         i2c_master_transmit(meter, settings, sizeof settings, I2C_TIMEOUT_MILLIS) == ESP_OK) &&
        read_meter(INA226_SHUNT, &shunt) && read_meter(INA226_BUS, &readings->battery_bus);
    readings->battery_shunt = (int16_t)shunt;
    if (meter_configured) readings->valid |= B0_BATTERY;
    camera_read(readings);
}
