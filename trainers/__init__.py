"""Trainers, and the run directories and sweeps in which they run."""
