"""Finding the peaks of a spectrum, and fitting them."""
