"""Utilities for every layer: portable maths, random numbers, settings, files and errors."""
