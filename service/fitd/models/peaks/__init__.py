"""A spectrum as a formula: peaks of one shape on a polynomial."""
