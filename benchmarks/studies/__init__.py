"""Seeded statistical studies."""
