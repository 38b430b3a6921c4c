# `creaturegym board project --overwrite` keeps files that it does not ship, so an upgraded project
# can still contain these sources of earlier releases.
set(obsolete_sources creature.c exact.c ladder.c life.c parts.c sleep.c)
idf_component_register(SRC_DIRS "." EXCLUDE_SRCS ${obsolete_sources} INCLUDE_DIRS "include")
# A fused multiply-add rounds once where the host rounds twice.
target_compile_options(${COMPONENT_LIB} PRIVATE -O2 -ffp-contract=off)
