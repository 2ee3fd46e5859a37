"""Automatic choices, such as λ and the degree, by cross-validation."""
