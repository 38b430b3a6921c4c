#include "frames.h"

uint32_t b0_update_crc(uint32_t crc, const void *bytes, uint32_t count) {
    static const uint32_t nibble_table[16] = {0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC,
                                              0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
                                              0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
                                              0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    crc = ~crc;
    for (const uint8_t *byte = bytes; count > 0; count--, byte++) {
        crc ^= *byte;
        crc = (crc >> 4) ^ nibble_table[crc & 15];
        crc = (crc >> 4) ^ nibble_table[crc & 15];
    }
    return ~crc;
}

void b0_write_checksum(void *blob, uint32_t count) {
    uint32_t crc = b0_update_crc(0, blob, count - CRC_BYTES);
    b0_copy((uint8_t *)blob + count - CRC_BYTES, &crc, CRC_BYTES);
}

bool b0_verify_checksum(const void *blob, uint32_t count) {
    uint32_t crc;
    b0_copy(&crc, (const uint8_t *)blob + count - CRC_BYTES, CRC_BYTES);
    return crc == b0_update_crc(0, blob, count - CRC_BYTES);
}

void b0_copy(void *target, const void *source, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) ((uint8_t *)target)[i] = ((const uint8_t *)source)[i];
}

/* Decodes COBS in place. Returns the decoded length, or 0 if a block is truncated. */
static uint32_t decode_cobs(uint8_t *bytes, uint32_t count) {
    uint32_t length = 0;
    for (uint32_t index = 0; index < count;) {
        uint32_t code = bytes[index++];
        if (code - 1 > count - index) return 0;
        for (uint32_t i = 1; i < code; i++) bytes[length++] = bytes[index++];
        if (code < 0xFF && index < count) bytes[length++] = 0;
    }
    return length;
}

bool b0_parse_byte(b0_parser *parser, uint8_t byte, b0_frame *frame) {
    if (byte != 0) {
        if (parser->count < MAX_ENCODED_FRAME) parser->bytes[parser->count] = byte;
        if (parser->count <= MAX_ENCODED_FRAME) parser->count++;
        return false;
    }
    uint32_t length =
        parser->count <= MAX_ENCODED_FRAME ? decode_cobs(parser->bytes, parser->count) : 0;
    parser->count = 0;
    if (length < HEADER_BYTES + CRC_BYTES || length > MAX_FRAME) return false;
    length -= CRC_BYTES;
    frame->type = parser->bytes[0];
    b0_copy(&frame->link, parser->bytes + 1, 4);
    b0_copy(&frame->sequence, parser->bytes + 5, 4);
    b0_copy(&frame->crc, parser->bytes + length, 4);
    frame->payload = parser->bytes + HEADER_BYTES;
    frame->length = length - HEADER_BYTES;
    return frame->crc == b0_update_crc(0, parser->bytes, length);
}

typedef struct {
    uint8_t *encoded;
    uint32_t count, code_index, crc;
} cobs_encoder;

static void append_bytes(cobs_encoder *encoder, const void *bytes, uint32_t count) {
    encoder->crc = b0_update_crc(encoder->crc, bytes, count);
    for (const uint8_t *byte = bytes; count > 0; count--, byte++) {
        if (*byte != 0) encoder->encoded[encoder->count++] = *byte;
        if (*byte == 0 || encoder->count - encoder->code_index == 0xFF) {
            encoder->encoded[encoder->code_index] = (uint8_t)(encoder->count - encoder->code_index);
            encoder->code_index = encoder->count++;
        }
    }
}

uint32_t b0_encode_frame(const b0_frame *frame, uint8_t encoded[MAX_ENCODED_FRAME]) {
    cobs_encoder encoder = {encoded, 2, 1, 0};
    encoded[0] = 0; /* terminates any text that the boot ROM has printed */
    append_bytes(&encoder, &frame->type, 1);
    append_bytes(&encoder, &frame->link, 4);
    append_bytes(&encoder, &frame->sequence, 4);
    append_bytes(&encoder, frame->payload, frame->length);
    uint32_t crc = encoder.crc;
    append_bytes(&encoder, &crc, 4);
    encoded[encoder.code_index] = (uint8_t)(encoder.count - encoder.code_index);
    encoded[encoder.count++] = 0;
    return encoder.count;
}
