"""being.0's frozen interior, online learners and scripted baselines."""
