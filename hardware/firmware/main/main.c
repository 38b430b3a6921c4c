#include "driver/gpio.h"
#include "driver/usb_serial_jtag.h"
#include "esp_heap_caps.h"
#include "esp_mac.h"
#include "esp_random.h"
#include "esp_system.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "freertos/task.h"
#include "pins.h"
#include "port.h"

/* The driver drops whatever overflows its ring buffer, and never writes part of a message. */
#define USB_BUFFER_BYTES 4096

static b0_port port;

/* At a fixed offset in the image, which `creaturegym board flash` reads before it writes. "BE0K"
 * marked firmware that cannot load weights of version 3. */
#define PREFIX_SPACE(name) " " #name
const __attribute__((section(".rodata_custom_desc"))) char firmware_kinds[128] =
    "BE3K" B0_KINDS(PREFIX_SPACE);

/* Prefers internal RAM, because each step reads every weight. */
static void *allocate(uint32_t bytes) {
    void *memory = heap_caps_calloc(1, bytes, MALLOC_CAP_INTERNAL | MALLOC_CAP_8BIT);
    if (memory) return memory;
    port.uses_psram = true;
    return heap_caps_calloc(1, bytes, MALLOC_CAP_SPIRAM);
}

static uint64_t get_micros(void) { return (uint64_t)esp_timer_get_time(); }

/* Does not block: the host retries a request whose reply was lost. */
static void send_to_host(const uint8_t *bytes, uint32_t count) {
    usb_serial_jtag_write_bytes(bytes, count, 0);
}

void app_main(void) {
    motors_init();
    ESP_ERROR_CHECK(gpio_reset_pin(PIN_SOVEREIGN_JUMPER)); /* enables the pull-up */
    ESP_ERROR_CHECK(gpio_set_direction(PIN_SOVEREIGN_JUMPER, GPIO_MODE_INPUT));
    storage_init();
    sensors_init();
    usb_serial_jtag_driver_config_t usb_config = {.tx_buffer_size = USB_BUFFER_BYTES,
                                                  .rx_buffer_size = USB_BUFFER_BYTES};
    ESP_ERROR_CHECK(usb_serial_jtag_driver_install(&usb_config));

    port = (b0_port){
        .allocate = allocate,
        .get_micros = get_micros,
        .send = send_to_host,
        .read_sensors = sensors_read,
        .set_motors = motors_set,
        .read_storage = storage_read,
        .write_ring = storage_write_ring,
        .reopen_ring = storage_reopen_ring,
        .load_slot = storage_load_slot,
        .store_slot = storage_store_slot,
        .reset_reason = (uint8_t)esp_reset_reason(),
    };
    ESP_ERROR_CHECK(esp_read_mac(port.mac, ESP_MAC_BASE));
    b0_board *board = b0_boot(&port);
    ESP_ERROR_CHECK(board ? ESP_OK : ESP_ERR_NO_MEM);
    motors_start_timer(board);
    /* Last, so that the weights are allocated in internal RAM first. */
    port.camera_id = camera_start();
    if (gpio_get_level(PIN_SOVEREIGN_JUMPER) == 0) b0_start_standalone(board, esp_random());

    for (;;) {
        uint8_t bytes[256];
        /* Blocking for one RTOS tick, even during replay, lets the idle task feed the watchdog. */
        int count = usb_serial_jtag_read_bytes(bytes, sizeof bytes, 1);
        if (count > 0) b0_receive(board, bytes, (uint32_t)count);
        b0_poll(board);
    }
}
