/* The ESP-IDF port. A missing sensor, camera or card is reported to the host, and is not fatal. */
#pragma once

#include "being0.h"

void motors_init(void);
void motors_set(const uint16_t duties[4]);
void motors_start_timer(b0_board *board);

void sensors_init(void);
void sensors_read(b0_readings *readings);

/* Returns the sensor's product id, or 0 if the driver cannot initialize one. */
uint16_t camera_start(void);
void camera_read(b0_readings *readings);

void storage_init(void);
bool storage_read(b0_storage storage, uint32_t offset, void *bytes, uint32_t count);
bool storage_write_ring(uint32_t offset, const void *bytes, uint32_t count);
bool storage_reopen_ring(void);
bool storage_load_slot(uint32_t slot, void *bytes, uint32_t count);
bool storage_store_slot(uint32_t slot, const void *bytes, uint32_t count);
