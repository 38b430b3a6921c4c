#include "portable_math.h"

typedef union {
    float value;
    int32_t bits;
} float_bits;

static int32_t to_bits(float x) { return (float_bits){.value = x}.bits; }
static float from_bits(int32_t bits) { return (float_bits){.bits = bits}.value; }

float b0_reciprocal(float x) {
    float y = from_bits((int32_t)(0x7EF311C7u - (uint32_t)to_bits(x)));
    for (int step = 0; step < 3; step++) y += y * (1.0f - x * y);
    return y;
}

float b0_inverse_sqrt(float x) {
    float y = from_bits((int32_t)(0x5F375A86u - ((uint32_t)to_bits(x) >> 1)));
    for (int step = 0; step < 3; step++) y += 0.5f * y * (1.0f - x * y * y);
    return y;
}

float b0_sqrt(float x) { return x * b0_inverse_sqrt(x); }

float b0_tanh(float x) {
    float y = -0.0625f * b0_clip(b0_flush_to_zero(b0_abs(x)), 0.0f, 9.0f);
    float m = y * (1.0f + y * (0.5f + y * (1.0f / 6 + y * (1.0f / 24 + y * (1.0f / 120)))));
    for (int doubling = 0; doubling < 5; doubling++) m *= m + 2.0f;
    float magnitude = b0_clip(-m * b0_reciprocal(2.0f + m), 0.0f, 1.0f);
    return x < 0.0f ? -magnitude : magnitude;
}

/* Returns ln(x), for x in (0, 1). */
static float logarithm(float x) {
    int32_t exponent = ((to_bits(x) - 0x3F3504F3 + (127 << 23)) >> 23) - 127;
    float mantissa = from_bits(to_bits(x) - exponent * (1 << 23));
    float s = (mantissa - 1.0f) * b0_reciprocal(mantissa + 1.0f);
    float q = s * s;
    float series = 2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9))));
    return (float)exponent * 0.6931471805599453f + s * series;
}

float b0_dot(const float *a, const float *b, uint32_t count) {
    float total = 0.0f;
    for (uint32_t i = 0; i < count; i++) total += a[i] * b[i];
    return total;
}

void b0_accumulate_matvec(const float *restrict weights, const float *restrict inputs,
                          uint32_t count, float *restrict sums, uint32_t width) {
    uint32_t i = 0;
    /* Unrolled to four inputs per load and store of a sum. The order of additions is unchanged. */
    for (; i + 4 <= count; i += 4, weights += 4 * width) {
        const float *w1 = weights + width;
        const float *w2 = w1 + width;
        const float *w3 = w2 + width;
        float x0 = inputs[i];
        float x1 = inputs[i + 1];
        float x2 = inputs[i + 2];
        float x3 = inputs[i + 3];
        for (uint32_t j = 0; j < width; j++)
            sums[j] = sums[j] + x0 * weights[j] + x1 * w1[j] + x2 * w2[j] + x3 * w3[j];
    }
    for (; i < count; i++, weights += width)
        for (uint32_t j = 0; j < width; j++) sums[j] += inputs[i] * weights[j];
}

/* SplitMix64. */
static uint64_t draw_bits(uint64_t *rng) {
    uint64_t z = *rng += 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

static float to_open_unit_interval(uint32_t bits) {
    return ((float)(int32_t)(bits & 0x7FFFFF) + 0.5f) * 0x1p-23f;
}

float b0_draw_uniform(uint64_t *rng) {
    return 2.0f * to_open_unit_interval((uint32_t)draw_bits(rng)) - 1.0f;
}

void b0_draw_gaussian_pair(uint64_t *rng, float pair[2]) {
    uint64_t bits = draw_bits(rng);
    float radius = b0_sqrt(-2.0f * logarithm(to_open_unit_interval((uint32_t)(bits >> 32))));
    float x = 0.25f * (6.283185307179586f * (to_open_unit_interval((uint32_t)bits) - 0.5f));
    float q = x * x;
    float cos = 1.0f - q * (0.5f - q * (1.0f / 24 - q * (1.0f / 720 - q * (1.0f / 40320))));
    float sin = x - x * q * (1.0f / 6 - q * (1.0f / 120 - q * (1.0f / 5040 - q * (1.0f / 362880))));
    for (int doubling = 0; doubling < 2; doubling++) {
        float doubled_cos = (cos - sin) * (cos + sin);
        sin = 2.0f * cos * sin;
        cos = doubled_cos;
    }
    pair[0] = radius * cos;
    pair[1] = radius * sin;
}
