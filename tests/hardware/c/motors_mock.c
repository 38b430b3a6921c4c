/* main/motors.c on a mock of ESP-IDF, whose LEDC and GPIO matrix keep their state across a restart.
 * argv[1] is the event. The program prints the four pins' duties before and after it. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IRAM_ATTR
#define DRAM_ATTR
#define ESP_ERROR_CHECK(call) (call)
enum { LEDC_LOW_SPEED_MODE, LEDC_TIMER_1, LEDC_AUTO_CLK, LEDC_CHANNEL_4 = 4 };
enum { LEDC_TIMER_10_BIT = 10, SIG_GPIO_OUT_IDX = 256, PIN_COUNT = 49 };

typedef struct {
    int speed_mode, duty_resolution, timer_num, freq_hz, clk_cfg;
} ledc_timer_config_t;
typedef struct {
    int gpio_num, speed_mode, channel, timer_sel, duty;
} ledc_channel_config_t;
typedef struct {
    void (*callback)(void *);
    void *arg;
    const char *name;
} esp_timer_create_args_t;
typedef int esp_timer_handle_t;

static int GPIO, pin_signals[PIN_COUNT], pin_levels[PIN_COUNT], channel_duties[8];
static void (*shutdown_handler)(void);
static bool ledc_fails;
static void print_duties_and_exit(void);

#define gpio_ll_set_level(device, pin, level) (pin_levels[pin] = (level))
#define esp_rom_gpio_connect_out_signal(pin, signal, ...) (pin_signals[pin] = (signal))
#define esp_register_shutdown_handler(handler) (shutdown_handler = (handler))
#define ledc_timer_config(config) (ledc_fails ? print_duties_and_exit() : (void)0)
#define ledc_set_duty(mode, channel, duty) (channel_duties[channel] = (duty))
#define ledc_update_duty(...) (void)0
#define esp_timer_create(...) (void)0
#define esp_timer_start_periodic(...) (void)0

static void ledc_channel_config(const ledc_channel_config_t *config) {
    channel_duties[config->channel] = config->duty;
    pin_signals[config->gpio_num] = config->channel;
}

#include "motors.c"

void b0_check_motor_timeout(b0_board *board) {}

static void print_duties(void) {
    for (int i = 0; i < 4; i++) {
        int signal = pin_signals[inputs[i]];
        int duty =
            signal == SIG_GPIO_OUT_IDX ? 1024 * pin_levels[inputs[i]] : channel_duties[signal];
        printf(i < 3 ? "%d " : "%d\n", duty);
    }
}

static void print_duties_and_exit(void) {
    print_duties();
    exit(0);
}

void __real_esp_panic_handler(void *info) { print_duties_and_exit(); }

int main(int argc, char **argv) {
    const uint16_t duties[4] = {B0_FULL_DUTY, 300, 400, B0_FULL_DUTY};
    for (int pin = 0; pin < PIN_COUNT; pin++) pin_levels[pin] = 1;
    motors_init();
    motors_set(duties);
    print_duties();
    if (strcmp(argv[1], "panic") == 0) {
        __wrap_esp_panic_handler(NULL);
    } else if (strcmp(argv[1], "restart") == 0) {
        shutdown_handler();
        motors_set(duties); /* the main task may still run on the other core */
        print_duties_and_exit();
    } else { /* a CPU reset that runs no handler, and a boot that then stops early */
        ledc_fails = true;
        motors_init();
    }
    return 1;
}
