"""Models that are formulas."""
