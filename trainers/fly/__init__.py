"""The fly's trainers, which search a gait and fit the automaton to it, and its `ppo` plugin."""
