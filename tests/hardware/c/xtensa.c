/* The core as a Linux program for qemu-xtensa: standard input is the weights, then the link. */
#include "mock_port.h"

enum { READ = 12, WRITE = 13, EXIT = 118 };
int system_call(int number, int first, const void *second, uint32_t third);

/* A freestanding compiler may emit calls to these two functions. */
void *memcpy(void *target, const void *source, size_t count) {
    copy_bytes(target, source, count);
    return target;
}

void *memset(void *target, int value, size_t count) {
    for (size_t i = 0; i < count; i++) ((uint8_t *)target)[i] = (uint8_t)value;
    return target;
}

/* The 64-bit product, for a core with no high multiply. Volatile, or it would call itself. */
uint64_t __muldi3(uint64_t a, uint64_t b) {
    volatile uint64_t product = 0;
    for (; b != 0; a <<= 1, b >>= 1)
        if (b & 1) product += a;
    return product;
}

void abort(void) { system_call(EXIT, 1, 0, 0); }

static void *mock_allocate(uint32_t bytes) {
    static uint64_t heap[25000];
    static uint64_t *next = heap;
    next += (bytes + 7) / 8;
    return next - (bytes + 7) / 8;
}

static void mock_send(const uint8_t *bytes, uint32_t count) { system_call(WRITE, 1, bytes, count); }

int main(void) {
    uint32_t size;
    system_call(READ, 0, &size, 4);
    for (uint32_t offset = 0; offset < size;)
        offset += system_call(READ, 0, weights + offset, size - offset);
    b0_board *board = b0_boot(&mock_port);
    uint8_t bytes[256];
    for (int count; (count = system_call(READ, 0, bytes, sizeof bytes)) > 0;) {
        b0_receive(board, bytes, count);
        while (b0_poll(board)) continue;
    }
    return system_call(EXIT, 0, 0, 0);
}
