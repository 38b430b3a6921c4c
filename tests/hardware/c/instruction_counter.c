/* A QEMU plugin that prints the number of instructions between each read and the next write.
 * Debian ships no plugin header, so the required declarations are here. */
#include <stdint.h>
#include <stdio.h>

enum { READ = 12, WRITE = 13 };
typedef void syscall_callback(uint64_t id, unsigned cpu, int64_t number);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, syscall_callback *callback);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *),
                                          int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);

int qemu_plugin_version = PLUGIN_VERSION;
static size_t instruction_count;

static void on_block_executed(unsigned cpu, void *instructions) {
    instruction_count += (size_t)instructions;
}

static void on_block_translated(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_block_executed, 0,
                                         (void *)qemu_plugin_tb_n_insns(block));
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
    if (number == READ) instruction_count = 0;
    if (number == WRITE) fprintf(stderr, "%zu\n", instruction_count);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block_translated);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return 0;
}
