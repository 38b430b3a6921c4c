"""The worm's neural circuits, and scripted gaits that use the same circuit."""
