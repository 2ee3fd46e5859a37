"""Seeded statistical studies: `python -m benchmarks.studies [curves|coverage|sines]`."""
