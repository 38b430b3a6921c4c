# The entry point and system calls, in the windowed ABI that ESP-IDF uses.
    .section .literal, "ax"
    .p2align 2
.Lmain:
    .long main

    .text
    .global _start, system_call
    .p2align 2
_start:
    addi a1, a1, -64
    l32r a8, .Lmain
    callx8 a8

    .p2align 2
system_call:
    entry a1, 32
    or a6, a3, a3
    or a3, a4, a4
    or a4, a5, a5
    syscall
    retw
