"""`creaturegym leaderboard`: every agent on every task, under one protocol."""
