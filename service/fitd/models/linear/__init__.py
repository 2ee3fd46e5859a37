"""Models that are linear in their parameters: lines, planes and polynomials."""
