/* Float32 math and the RNG, bit-exact with core/portable_math.py and core/splitmix.py. */
#ifndef B0_PORTABLE_MATH_H
#define B0_PORTABLE_MATH_H

#include <float.h>
#include <stdint.h>

#if FLT_EVAL_METHOD != 0 || defined(__FAST_MATH__)
#error "being.0 needs plain float32 arithmetic"
#endif

/* A fallback for -ffp-contract=off. Each compiler ignores the other's pragma. */
#ifndef B0_ALLOW_CONTRACTION
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif
#endif

#define B0_FLUSH_THRESHOLD 0x1p-40f

static inline float b0_abs(float x) { return x < 0.0f ? -x : x; }
static inline float b0_flush_to_zero(float x) { return b0_abs(x) < B0_FLUSH_THRESHOLD ? 0.0f : x; }

static inline float b0_clip(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

float b0_reciprocal(float x);
float b0_inverse_sqrt(float x);
float b0_sqrt(float x);
float b0_tanh(float x);
float b0_dot(const float *a, const float *b, uint32_t count);
/* sums (width) += inputs (count) × weights (count, width). */
void b0_accumulate_matvec(const float *weights, const float *inputs, uint32_t count, float *sums,
                          uint32_t width);

/* Draws from the uniform distribution on (-1, 1). */
float b0_draw_uniform(uint64_t *rng);
void b0_draw_gaussian_pair(uint64_t *rng, float pair[2]);

#endif
