"""Agents, their protocols, and how they are built, saved and loaded."""
