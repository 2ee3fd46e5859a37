"""What is to be minimised, as a `Problem`, and what a method finds, as an `Estimate`."""
