/* Steps a small random CfC cell. The host does the same, and compares the CRC of the states. */
#include "portable_math.h"

#include "board.h"

enum { UNIT_COUNT = 4, STEP_COUNT = 64 };
enum {
    BACKBONE_SIZE = (1 + OBSERVATION_SIZE + UNIT_COUNT) * UNIT_COUNT,
    HEADS_SIZE = (1 + UNIT_COUNT) * 3 * UNIT_COUNT
};

uint32_t b0_run_self_test(void) {
    float weights[BACKBONE_SIZE + HEADS_SIZE];
    float scratch[3 * UNIT_COUNT + UNIT_COUNT];
    float state[UNIT_COUNT] = {0};
    b0_model cell = {.sizes = {UNIT_COUNT, UNIT_COUNT},
                     .frozen = {weights, weights + BACKBONE_SIZE},
                     .scratch = scratch};
    uint64_t rng = 0;
    for (uint32_t i = 0; i < sizeof weights / 4; i++) weights[i] = b0_draw_uniform(&rng);
    uint32_t crc = 0;
    for (int step = 0; step < STEP_COUNT; step++) {
        float observation[OBSERVATION_SIZE], pair[2];
        for (int i = 0; i < OBSERVATION_SIZE; i++) {
            b0_draw_gaussian_pair(&rng, pair);
            observation[i] = pair[0];
        }
        b0_step_cell(&cell, state, observation);
        crc = b0_update_crc(crc, state, sizeof state);
    }
    return crc;
}
