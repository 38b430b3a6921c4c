"""The worm's `ppo` plugin (circuits, reward shaping, curriculum) and its scripted gaits' search."""
