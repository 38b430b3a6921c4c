#include "driver/ledc.h"
#include "esp_attr.h"
#include "esp_rom_gpio.h"
#include "esp_system.h"
#include "esp_timer.h"
#include "hal/gpio_ll.h"
#include "pins.h"
#include "port.h"
#include "soc/gpio_sig_map.h"

#define PWM_HERTZ 20000

static const DRAM_ATTR int inputs[4] = {PIN_DRV8833_AIN1, PIN_DRV8833_AIN2, PIN_DRV8833_BIN1,
                                        PIN_DRV8833_BIN2};

/* Drives the four inputs low, whatever LEDC outputs. A software restart resets neither LEDC nor the
 * GPIO matrix, so the last duties would otherwise persist. It takes no lock and reads no flash,
 * because it also runs in the panic handler. */
static void IRAM_ATTR disconnect_pwm(void) {
    for (int i = 0; i < 4; i++) {
        gpio_ll_set_level(&GPIO, inputs[i], 0);
        esp_rom_gpio_connect_out_signal(inputs[i], SIG_GPIO_OUT_IDX, false, false);
    }
}

void __real_esp_panic_handler(void *info);

/* Exceptions, abort() and watchdog panics all arrive here, and run no shutdown handler. */
void IRAM_ATTR __wrap_esp_panic_handler(void *info) {
    disconnect_pwm();
    __real_esp_panic_handler(info);
}

void motors_init(void) {
    disconnect_pwm(); /* after a CPU reset that ran no handler, such as a debugger's */
    ESP_ERROR_CHECK(esp_register_shutdown_handler(disconnect_pwm));
    ledc_timer_config_t timer = {
        .speed_mode = LEDC_LOW_SPEED_MODE,
        .duty_resolution = LEDC_TIMER_10_BIT,
        .timer_num = LEDC_TIMER_1,
        .freq_hz = PWM_HERTZ,
        .clk_cfg = LEDC_AUTO_CLK,
    };
    ESP_ERROR_CHECK(ledc_timer_config(&timer));
    for (int i = 0; i < 4; i++) {
        ledc_channel_config_t channel = {
            .gpio_num = inputs[i],
            .speed_mode = LEDC_LOW_SPEED_MODE,
            .channel = LEDC_CHANNEL_4 + i,
            .timer_sel = LEDC_TIMER_1,
            .duty = 0,
        };
        ESP_ERROR_CHECK(ledc_channel_config(&channel));
    }
}

void motors_set(const uint16_t duties[4]) {
    for (int i = 0; i < 4; i++) {
        /* Only 1024 keeps a pin high throughout. */
        uint32_t duty = duties[i] == B0_FULL_DUTY ? 1 << LEDC_TIMER_10_BIT : duties[i];
        ESP_ERROR_CHECK(ledc_set_duty(LEDC_LOW_SPEED_MODE, LEDC_CHANNEL_4 + i, duty));
        ESP_ERROR_CHECK(ledc_update_duty(LEDC_LOW_SPEED_MODE, LEDC_CHANNEL_4 + i));
    }
}

static void on_motor_timer(void *board) { b0_check_motor_timeout(board); }

/* The timer's task preempts the main task on the same core, as b0_check_motor_timeout requires. */
void motors_start_timer(b0_board *board) {
    esp_timer_create_args_t timer_args = {
        .callback = on_motor_timer, .arg = board, .name = "motors"};
    esp_timer_handle_t timer;
    ESP_ERROR_CHECK(esp_timer_create(&timer_args, &timer));
    ESP_ERROR_CHECK(esp_timer_start_periodic(timer, B0_MOTOR_CHECK_MICROS));
}
