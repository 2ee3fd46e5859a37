"""Formulas: from text to a program that gives values and exact derivatives."""
