"""Estimation for models that are formulas."""
