"""Triangular factors, their inverses, and double-double arithmetic."""
