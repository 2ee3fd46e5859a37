"""Choosing λ and the degree by cross-validation."""
