"""Gradient descent: the textbook rule at a learning rate, or a rule that scales itself."""
