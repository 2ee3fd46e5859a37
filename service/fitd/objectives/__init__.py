"""What a fit minimises. Each family of losses is minimised in its own way.

- `SquaredError` is solved directly, or by Levenberg–Marquardt.
- A `PiecewiseLinear` loss is a linear program.
- An `MEstimator` is least squares again and again, with new weights.
- So is a `NoiseModel`, under which the noise depends on the curve: a `Likelihood` of counts,
  weights that are a formula of `fitted`, or errors in x.
"""
