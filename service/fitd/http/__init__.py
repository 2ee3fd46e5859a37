"""The HTTP service. FastAPI is imported only here."""
