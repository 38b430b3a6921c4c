"""A virtual board: the firmware's C core, connected to the simulated env."""
