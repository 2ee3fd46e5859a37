"""A JSON decoder that reads arrays of numbers straight into NumPy."""
