/* The OV2640. It has its own task, because fetching a frame can block for seconds. */
#include "esp_camera.h"
#include "esp_timer.h"
#include "freertos/FreeRTOS.h"
#include "freertos/queue.h"
#include "freertos/task.h"
#include "pins.h"
#include "port.h"

#if !CONFIG_CAMERA_CORE1
#error                                                                                             \
    "CONFIG_CAMERA_CORE1 must be set: delete the file sdkconfig, so that sdkconfig.defaults applies"
#endif
_Static_assert(B0_SUPPORTED_CAMERA_ID == OV2640_PID, "the core expects another product id");

#define CAMERA_CORE 1 /* the main task and the motors' timer run on core 0 */
#define FRAME_MILLIS 500
#define STALE_MILLIS 2000
#define EXPOSURE 100 /* of 1200: low enough that only the lamp passes the luma threshold */

typedef struct {
    b0_bearing bearing;
    int64_t timestamp_micros;
} detection;

static QueueHandle_t detection_queue;

static void run_camera_task(void *unused) {
    (void)unused;
    for (;;) {
        camera_fb_t *frame = esp_camera_fb_get();
        if (frame) {
            detection latest = {b0_find_lamp(frame->buf, frame->width, frame->height),
                                esp_timer_get_time()};
            esp_camera_fb_return(frame);
            xQueueOverwrite(detection_queue, &latest);
        }
        vTaskDelay(pdMS_TO_TICKS(FRAME_MILLIS));
    }
}

uint16_t camera_start(void) {
    camera_config_t config = {
        CAMERA_PINS,
        .xclk_freq_hz = 20000000,
        .pixel_format = PIXFORMAT_GRAYSCALE,
        .frame_size = FRAMESIZE_QQVGA,
        .fb_count = 2, /* with one, the latest frame would be the one taken half a second ago */
        .fb_location = CAMERA_FB_IN_PSRAM,
        .grab_mode = CAMERA_GRAB_LATEST,
    };
    if (esp_camera_init(&config) != ESP_OK) return 0;
    sensor_t *sensor = esp_camera_sensor_get();
    uint16_t product_id = sensor->id.PID;
    if (product_id != OV2640_PID) {
        esp_camera_deinit();
        return product_id;
    }
    /* A fixed threshold needs a fixed exposure and gain. Calibration detects a mirrored image. */
    sensor->set_exposure_ctrl(sensor, 0);
    sensor->set_gain_ctrl(sensor, 0);
    sensor->set_aec_value(sensor, EXPOSURE);
    sensor->set_agc_gain(sensor, 0);
    detection_queue = xQueueCreate(1, sizeof(detection));
    if (!detection_queue) return product_id;
    xTaskCreatePinnedToCore(run_camera_task, "camera", 4096, NULL, 1, NULL, CAMERA_CORE);
    /* Wait for the first frame, so that an episode that starts at boot has a valid reading. */
    detection first_detection;
    xQueuePeek(detection_queue, &first_detection, pdMS_TO_TICKS(STALE_MILLIS));
    return product_id;
}

void camera_read(b0_readings *readings) {
    detection latest;
    if (!detection_queue || xQueuePeek(detection_queue, &latest, 0) != pdTRUE) return;
    int64_t age_millis = (esp_timer_get_time() - latest.timestamp_micros) / 1000;
    if (age_millis > STALE_MILLIS) return;
    readings->bearing = latest.bearing;
    readings->bearing_age_millis = (uint16_t)age_millis;
    readings->valid |= B0_CAMERA;
}
