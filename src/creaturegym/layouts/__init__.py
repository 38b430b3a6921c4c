"""The observations and actions that envs share with their agents, as named parts."""
