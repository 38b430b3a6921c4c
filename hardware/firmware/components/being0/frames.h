/* Frame format: 00 | COBS(type, link, sequence, payload, CRC-32) | 00, little-endian. */
#ifndef B0_FRAMES_H
#define B0_FRAMES_H

#include <stdbool.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the wire and storage formats require a little-endian target"
#endif

enum {
    HEADER_BYTES = 9,
    CRC_BYTES = 4,
    MAX_PAYLOAD = 980, /* ten records */
    MAX_FRAME = HEADER_BYTES + MAX_PAYLOAD + CRC_BYTES,
    MAX_ENCODED_FRAME = MAX_FRAME + MAX_FRAME / 254 + 3
};

typedef struct {
    uint8_t bytes[MAX_ENCODED_FRAME];
    uint32_t count; /* beyond MAX_ENCODED_FRAME, bytes are dropped until the next zero */
} b0_parser;

typedef struct {
    uint8_t type;
    uint32_t link, sequence, crc;
    const uint8_t *payload; /* points into the parser; valid until its next byte */
    uint32_t length;
} b0_frame;

/* Returns zlib's CRC-32, continued from `crc`, whose initial value is 0. */
uint32_t b0_update_crc(uint32_t crc, const void *bytes, uint32_t count);
/* The last CRC_BYTES of a blob of `count` bytes hold the CRC of the rest. */
void b0_write_checksum(void *blob, uint32_t count);
bool b0_verify_checksum(const void *blob, uint32_t count);
void b0_copy(void *target, const void *source, uint32_t count);
/* Returns true if `byte` completes a valid frame. */
bool b0_parse_byte(b0_parser *parser, uint8_t byte, b0_frame *frame);
/* Returns the number of bytes written to `encoded`. */
uint32_t b0_encode_frame(const b0_frame *frame, uint8_t encoded[MAX_ENCODED_FRAME]);

#endif
