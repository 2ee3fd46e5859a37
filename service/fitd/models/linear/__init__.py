"""Models that are linear in their parameters: lines, planes, polynomials and splines."""
