"""Nonlinear least squares, and fixed-point iteration."""
