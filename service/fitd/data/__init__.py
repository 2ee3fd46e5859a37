"""Data sets as they were sent, and the checked rows that a fit passes over."""
