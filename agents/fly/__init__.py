"""The fly's cellular automaton, its instruments, a scripted gait and a spiking brain."""
