"""Requests and replies: Pydantic on one side, the core's dataclasses on the other."""
