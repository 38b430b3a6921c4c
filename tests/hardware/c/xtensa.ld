/* A literal must lie before the code that loads it. */
ENTRY(_start)
SECTIONS {
    . = 0x400000;
    .text : SUBALIGN(4) { *(*.literal*) *(.text*) *(.rodata*) }
    . = ALIGN(4096);
    .data : { *(.data*) *(.bss*) *(COMMON) }
}
