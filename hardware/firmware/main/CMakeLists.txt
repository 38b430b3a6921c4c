idf_component_register(
    SRC_DIRS "."
    PRIV_REQUIRES being0 esp_adc esp_driver_gpio esp_driver_i2c esp_driver_ledc esp_driver_sdmmc
                  esp_driver_usb_serial_jtag esp_partition esp_psram esp_timer fatfs nvs_flash)
# No code refers to it, so the linker would drop it.
target_link_libraries(${COMPONENT_LIB} INTERFACE "-u firmware_kinds")
# ESP-IDF has no panic callback, so motors.c wraps its handler.
target_link_libraries(${COMPONENT_LIB} INTERFACE "-Wl,--wrap=esp_panic_handler"
                                                 "-u __wrap_esp_panic_handler")
