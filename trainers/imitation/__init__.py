"""The `imitate` trainer, which fits a general agent to the actions of any other."""
