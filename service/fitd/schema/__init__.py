"""Requests and replies: Pydantic on one side, the core's records on the other."""
