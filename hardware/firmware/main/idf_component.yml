dependencies:
  idf: ">=6.0"
  # 2.1.5 does not compile on ESP-IDF 6.0.2.
  espressif/esp32-camera: ">2.1.5,<3"
