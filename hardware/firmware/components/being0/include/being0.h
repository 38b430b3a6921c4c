/* being.0's firmware core: freestanding C99 with no static state. A port supplies the hardware. */
#ifndef BEING0_H
#define BEING0_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The agent kinds that this firmware supports. A name has at most 11 characters. */
#define B0_KINDS(X) X(kalman) X(being0) X(forager) X(homing) X(cfc) X(mlp) X(linear) X(sb3)

#define B0_STEP_MILLIS 100u
#define B0_STEP_MICROS (1000 * B0_STEP_MILLIS)
#define B0_MOTOR_CHECK_MICROS 10000u
#define B0_FULL_DUTY 1023u
#define B0_RECORD_BYTES 98u
#define B0_RING_RECORDS 5000u
#define B0_SLOT_BYTES 8064u
/* The OV2640's product id. The exposure, the luma threshold and the field of view assume it. */
#define B0_SUPPORTED_CAMERA_ID 0x26u

/* Bits of b0_readings.valid. */
enum { B0_PANELS = 1, B0_BATTERY = 2, B0_CAMERA = 4 };

typedef struct {
    float sin, cos; /* positive to the left; both 0 if the lamp is not in the frame */
} b0_bearing;

typedef struct {
    uint16_t panel_millivolts[2]; /* left, right */
    uint16_t battery_bus;         /* INA226 bus register, in units of 1.25 mV */
    int16_t battery_shunt;        /* INA226 shunt register; positive while charging */
    b0_bearing bearing;
    uint16_t bearing_age_millis;
    uint8_t valid;
} b0_readings;

/* B0_WEIGHTS is read-only. B0_RING holds B0_RING_RECORDS records. */
typedef enum { B0_WEIGHTS, B0_RING } b0_storage;
/* Each slot is non-volatile, and holds one blob of up to B0_SLOT_BYTES. */
enum { B0_EVEN_POLICY, B0_ODD_POLICY, B0_CALIBRATION, B0_SLOT_COUNT };

typedef struct {
    /* Returns zeroed memory that is never freed, or NULL. Called only during b0_boot. */
    void *(*allocate)(uint32_t bytes);
    uint64_t (*get_micros)(void);
    void (*send)(const uint8_t *bytes, uint32_t count);
    void (*read_sensors)(b0_readings *readings);
    /* Sets the high time of the DRV8833's AIN1, AIN2, BIN1 and BIN2, from 0 to B0_FULL_DUTY. */
    void (*set_motors)(const uint16_t duties[4]);
    bool (*read_storage)(b0_storage storage, uint32_t offset, void *bytes, uint32_t count);
    bool (*write_ring)(uint32_t offset, const void *bytes, uint32_t count);
    /* Called after a read or write of the ring has failed. */
    bool (*reopen_ring)(void);
    bool (*load_slot)(uint32_t slot, void *bytes, uint32_t count);
    bool (*store_slot)(uint32_t slot, const void *bytes, uint32_t count);
    /* Resets the simulated env with the host's options. NULL on real hardware. */
    bool (*reset_simulation)(uint64_t seed, const uint8_t *options_json, uint32_t count);
    /* Writes the simulated env's state, and returns its size in bytes. NULL on real hardware. */
    uint32_t (*get_snapshot)(uint8_t *bytes, uint32_t capacity);
    /* Advances the simulation by one step, in lockstep mode. NULL in real-time mode. */
    void (*step_simulation)(void);
    uint8_t mac[6];
    uint8_t reset_reason;
    uint8_t uses_psram; /* may be set by allocate */
    uint16_t camera_id; /* the sensor's product id, or 0 for none; may be set after b0_boot */
} b0_port;

typedef struct b0_board b0_board;

/* Loads the model and its policy, with the motors coasting. `port` must outlive the board. */
b0_board *b0_boot(const b0_port *port);
/* Parses bytes from the host, and replies to each complete request. */
void b0_receive(b0_board *board, const uint8_t *bytes, uint32_t count);
/* Runs a few milliseconds of pending work. Returns whether more work is pending. */
bool b0_poll(b0_board *board);
/* Lets the motors coast once their last command has timed out. A timer calls it every
 * B0_MOTOR_CHECK_MICROS, because the SD card can block the functions above for seconds. It may
 * preempt them, but they must not run until it has returned. */
void b0_check_motor_timeout(b0_board *board);
/* Starts an episode without a host, which learns online and stores the policy by periodic
 * replay. It uses the sensors that the weights header specifies. Returns false if there is no
 * agent. */
bool b0_start_standalone(b0_board *board, uint64_t noise_seed);
/* Returns the bearing of the bright pixels' centroid, in a grayscale frame that spans ±30°. */
b0_bearing b0_find_lamp(const uint8_t *luma, uint32_t width, uint32_t height);

#endif
