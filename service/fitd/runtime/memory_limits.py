"""The limits of a call in the caller's own process, where no setting applies."""

from fitd.runtime.budget import Limits


class MemoryLimits(Limits, frozen=True):
    """Limits that follow from the machine's memory."""


def source_of(limits: Limits, setting: str) -> str:
    """Where a refusal says that a limit comes from."""
    return "what this machine's memory holds" if isinstance(limits, MemoryLimits) else setting
