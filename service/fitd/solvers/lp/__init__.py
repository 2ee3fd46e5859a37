"""Linear programs: the 1-norm, quantiles and the ∞-norm."""
