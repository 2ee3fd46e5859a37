"""Replies as people read them, for the command line, the service and Python alike."""
