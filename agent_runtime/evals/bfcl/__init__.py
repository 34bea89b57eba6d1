"""The Berkeley Function Calling Leaderboard: its files, its checker and its runners."""
