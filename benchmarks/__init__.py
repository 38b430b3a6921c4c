"""Evaluation, comparison, recording, video, the leaderboard, studies and speed benchmarks."""
