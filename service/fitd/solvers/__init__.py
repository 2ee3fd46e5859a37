"""Algorithms: arrays in, a solution out. They know problem forms, never model names."""
