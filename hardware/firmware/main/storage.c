/* Weights in their own partition, the slots in NVS, and the ring in a file on the SD card. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "creature.h"
#include "driver/sdmmc_host.h"
#include "esp_partition.h"
#include "esp_vfs_fat.h"
#include "nvs.h"
#include "nvs_flash.h"
#include "pins.h"
#include "port.h"

#define WEIGHTS_PARTITION_TYPE 0x40
#define MOUNT_POINT "/card"
#define RING_PATH MOUNT_POINT "/RING.BIN"

static const char *const slot_keys[B0_SLOT_COUNT] = {"policy0", "policy1", "calibration"};
static nvs_handle_t slots_handle;
static int ring_fd = -1;

/* The file has its full size from the start, so that no later write changes the FAT. */
bool storage_reopen_ring(void) {
    if (ring_fd >= 0) close(ring_fd);
    ring_fd = open(RING_PATH, O_RDWR | O_CREAT, 0666);
    if (ring_fd < 0) return false;
    off_t size = B0_RING_RECORDS * B0_RECORD_BYTES;
    off_t current_size = lseek(ring_fd, 0, SEEK_END);
    if (current_size >= size) return true;
    /* ESP-IDF zero-fills the extension, so a deleted ring's records cannot reappear. On a full
     * card it extends the file without filling it, so that is reverted. */
    if (current_size >= 0 && ftruncate(ring_fd, size) == 0 && fsync(ring_fd) == 0) return true;
    if (current_size >= 0) ftruncate(ring_fd, current_size);
    close(ring_fd);
    ring_fd = -1;
    return false;
}

static void mount_card(void) {
    sdmmc_host_t host = SDMMC_HOST_DEFAULT();
    sdmmc_slot_config_t slot = SDMMC_SLOT_CONFIG_DEFAULT();
    slot.width = 1;
    slot.clk = PIN_SD_CLK;
    slot.cmd = PIN_SD_CMD;
    slot.d0 = PIN_SD_D0;
    slot.flags |= SDMMC_SLOT_FLAG_INTERNAL_PULLUP;
    esp_vfs_fat_mount_config_t mount = {.format_if_mount_failed = false, .max_files = 2};
    sdmmc_card_t *card;
    if (esp_vfs_fat_sdmmc_mount(MOUNT_POINT, &host, &slot, &mount, &card) == ESP_OK)
        storage_reopen_ring();
}

void storage_init(void) {
    /* NVS is not erased on failure, because that would discard the learned policy. */
    if (ESP_ERROR_CHECK_WITHOUT_ABORT(nvs_flash_init()) == ESP_OK)
        ESP_ERROR_CHECK_WITHOUT_ABORT(nvs_open("being0", NVS_READWRITE, &slots_handle));
    mount_card();
}

static bool read_weights(uint32_t offset, void *bytes, uint32_t count) {
#ifdef B0_CREATURE_H
    bool is_in_bounds = offset <= sizeof b0_creature && count <= sizeof b0_creature - offset;
    if (is_in_bounds) memcpy(bytes, b0_creature + offset, count);
    return is_in_bounds;
#else
    const esp_partition_t *weights =
        esp_partition_find_first(WEIGHTS_PARTITION_TYPE, ESP_PARTITION_SUBTYPE_ANY, "weights");
    return weights && esp_partition_read(weights, offset, bytes, count) == ESP_OK;
#endif
}

/* Not pread or pwrite: they seek back after each call, which walks the FAT again. */
static bool seek_ring(uint32_t offset) {
    return ring_fd >= 0 && lseek(ring_fd, (off_t)offset, SEEK_SET) == (off_t)offset;
}

bool storage_read(b0_storage storage, uint32_t offset, void *bytes, uint32_t count) {
    if (storage == B0_WEIGHTS) return read_weights(offset, bytes, count);
    return seek_ring(offset) && read(ring_fd, bytes, count) == (ssize_t)count;
}

bool storage_write_ring(uint32_t offset, const void *bytes, uint32_t count) {
    return seek_ring(offset) && write(ring_fd, bytes, count) == (ssize_t)count &&
           fsync(ring_fd) == 0;
}

bool storage_load_slot(uint32_t slot, void *bytes, uint32_t count) {
    size_t length = count;
    return nvs_get_blob(slots_handle, slot_keys[slot], bytes, &length) == ESP_OK && length == count;
}

bool storage_store_slot(uint32_t slot, const void *bytes, uint32_t count) {
    return nvs_set_blob(slots_handle, slot_keys[slot], bytes, count) == ESP_OK &&
           nvs_commit(slots_handle) == ESP_OK;
}
