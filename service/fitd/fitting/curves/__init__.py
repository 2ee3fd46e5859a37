"""Named curves and formulas."""
