/* An in-memory port. The including file defines `mock_send` and `mock_allocate`. */
#include "being0.h"

static uint8_t weights[400000] __attribute__((aligned(4)));
static uint8_t ring[B0_RING_RECORDS * B0_RECORD_BYTES], slots[B0_SLOT_COUNT][B0_SLOT_BYTES];
static bool is_card_available = true;
static uint64_t clock_micros;

static void mock_send(const uint8_t *bytes, uint32_t count);
static void *mock_allocate(uint32_t bytes);

static bool copy_bytes(void *target, const void *source, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) ((uint8_t *)target)[i] = ((const uint8_t *)source)[i];
    return true;
}

static uint64_t mock_get_micros(void) { return clock_micros += 30000; }

static void mock_read_sensors(b0_readings *readings) {
    *readings = (b0_readings){{900, 1100}, 3000, -2000, {0.0f, 1.0f}, 0, 7};
}

static void mock_set_motors(const uint16_t duties[4]) {
    for (int i = 0; i < 4; i++)
        if (duties[i] > B0_FULL_DUTY) __builtin_trap();
}

static bool mock_read_storage(b0_storage storage, uint32_t offset, void *bytes, uint32_t count) {
    if (storage == B0_RING) return is_card_available && copy_bytes(bytes, ring + offset, count);
    return offset + count <= sizeof weights && copy_bytes(bytes, weights + offset, count);
}

static bool mock_write_ring(uint32_t offset, const void *bytes, uint32_t count) {
    return is_card_available && copy_bytes(ring + offset, bytes, count);
}

static bool mock_reopen_ring(void) { return true; }

static bool mock_load_slot(uint32_t slot, void *bytes, uint32_t count) {
    return copy_bytes(bytes, slots[slot], count);
}
static bool mock_store_slot(uint32_t slot, const void *bytes, uint32_t count) {
    return copy_bytes(slots[slot], bytes, count);
}

static const b0_port mock_port = {
    .allocate = mock_allocate,
    .get_micros = mock_get_micros,
    .send = mock_send,
    .read_sensors = mock_read_sensors,
    .set_motors = mock_set_motors,
    .read_storage = mock_read_storage,
    .write_ring = mock_write_ring,
    .reopen_ring = mock_reopen_ring,
    .load_slot = mock_load_slot,
    .store_slot = mock_store_slot,
    .camera_id = B0_SUPPORTED_CAMERA_ID,
};
