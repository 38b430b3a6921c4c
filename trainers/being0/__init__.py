"""The trainers and the fast path that are specific to being.0."""
