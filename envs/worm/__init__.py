"""The worm: a six-link swimmer on mixed water and land."""
