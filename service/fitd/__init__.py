"""fitd: curve fitting as a service."""

__version__ = "0.1.0"
