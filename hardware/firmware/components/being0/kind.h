/* The interface that each agent kind implements, and its shared utilities. Each kind mirrors a
 * class in creaturegym.agents. To add one, define `b0_kind_NAME` in a new file and list it in
 * B0_KINDS. */
#ifndef B0_KIND_H
#define B0_KIND_H

#include "being0.h"

/* Indices into an observation. */
enum {
    PANEL_LEFT,
    PANEL_RIGHT,
    PANEL_DIFFERENCE,
    PANEL_MEAN,
    CHARGE,
    CURRENT,
    CAMERA_SIN,
    CAMERA_COS,
    GLOW,
    AUDIO,
    APPLIED_TURN,
    APPLIED_FORWARD,
    OBSERVATION_SIZE
};
enum { TURN, FORWARD, ACTION_SIZE };

enum { SIZE_COUNT = 20, MAX_FROZEN_ARRAYS = 4 };

typedef struct {
    uint32_t frozen[MAX_FROZEN_ARRAYS], scratch, state; /* in floats */
    uint32_t data_bytes;   /* per agent state; at least `policy_bytes` */
    uint32_t policy_bytes; /* 0 if the kind does not learn */
} b0_buffer_sizes;

/* The immutable part of an agent. */
typedef struct {
    uint16_t sizes[SIZE_COUNT]; /* from the weights header; their meaning depends on the kind */
    b0_buffer_sizes buffer_sizes;
    const float *frozen[MAX_FROZEN_ARRAYS];
    float *scratch;
} b0_model;

/* The unobservable inputs of an action. They are recorded, and restored during replay. */
typedef struct {
    float noise[ACTION_SIZE];
    uint16_t candidate; /* 1-based index of the initial policy under evaluation, or 0 */
    uint16_t wiring;    /* the estimated wiring bits */
} b0_action_info;

/* The mutable part of an agent. A board has two: one for the episode, and one for replay. */
typedef struct {
    float *state; /* the hidden state */
    void *data;   /* specific to the kind */
    uint64_t rng;
    b0_action_info action_info;
    float reward, effort; /* at the previous observation */
    bool learning;
    uint8_t consecutive_steps; /* of learning, without a pause; saturates at UINT8_MAX */
} b0_agent_state;

/* Only `get_buffer_sizes` and `compute_action` are required. The policy is the learned state
 * that persists across episodes. */
typedef struct {
    /* `buffer_sizes` is zero-initialized, and no entry of `sizes` exceeds 2048. */
    void (*get_buffer_sizes)(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes);
    /* Runs one step: learns from the previous transition, then computes the next action. */
    void (*compute_action)(b0_agent_state *agent, const b0_model *model, const float *observation,
                           float *action);
    /* Resets `agent->data` except for the policy, as at the start of an episode. */
    void (*reset_state)(b0_agent_state *agent, const b0_model *model);
    void (*import_policy)(b0_agent_state *agent, const b0_model *model, const void *policy);
    void (*export_policy)(const b0_agent_state *agent, const b0_model *model, void *policy);
} b0_kind;

#define B0_DECLARE_KIND(name) extern const b0_kind b0_kind_##name;
B0_KINDS(B0_DECLARE_KIND)

/* The functions below are in kind_utils.c. A kind with a CfC cell starts with these sizes and
 * frozen arrays. Each matrix has a row of biases, then a row for each input. The heads are ff1, ff2
 * and the summed time heads, concatenated by column. */
enum { UNITS, WIDTH };
enum { BACKBONE, HEADS };
void b0_get_cell_buffer_sizes(const uint16_t sizes[SIZE_COUNT], b0_buffer_sizes *buffer_sizes);
void b0_step_cell(const b0_model *model, float *state, const float *inputs);

/* outputs (width) = matrix[0] + inputs (count) × matrix[1:]. */
void b0_affine(const float *matrix, const float *inputs, uint32_t count, float *outputs,
               uint32_t width);

typedef struct {
    float mean[OBSERVATION_SIZE];
    float mean_remainder[OBSERVATION_SIZE]; /* the float64 mean minus its float32 rounding */
    float scale[OBSERVATION_SIZE], limit;
} b0_normalizer;
void b0_normalize(const b0_normalizer *normalizer, const float *observation, float *inputs);

/* The previous action and its effects. It may be learned from only if `is_valid`. */
typedef struct {
    float turn, forward, reward_change, effort_change;
    bool is_valid;
} b0_transition;
b0_transition b0_observe_transition(b0_agent_state *agent, const float *observation);

#endif
