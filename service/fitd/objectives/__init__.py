"""What a fit minimises. The three families are minimised in three ways.

- `SquaredError` is solved directly, or by Levenberg–Marquardt.
- A `PiecewiseLinear` loss is a linear program.
- An `MEstimator` is least squares again and again, with new weights.
"""
