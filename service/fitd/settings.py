"""The operator's settings, each read from the `FITD_*` environment variable of its name."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import fields
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from fitd.runtime.budget import Limits

_CORE = Limits()
Bytes = Annotated[ByteSize, Field(gt=0)]


class Settings(BaseSettings):
    """docs/operations.md says what each one does."""

    model_config = SettingsConfigDict(
        env_prefix="FITD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    max_body_bytes: Bytes = ByteSize(256 * 2**20)
    max_values: PositiveInt = 25_000_000
    max_terms: PositiveInt = _CORE.max_terms
    max_cells: PositiveInt = int(_CORE.max_cells)
    max_degree: PositiveInt = _CORE.max_degree
    max_formula_length: PositiveInt = _CORE.max_formula_length
    max_datasets: PositiveInt = _CORE.max_datasets

    max_seconds: PositiveFloat = 60
    max_source_seconds: PositiveFloat = 3600
    max_stall_seconds: PositiveFloat = 15

    max_memory: Bytes | None = None
    max_queue: Annotated[int, Field(ge=0)] = 64
    max_wait_seconds: PositiveFloat = 10
    drain_seconds: Annotated[int, Field(ge=0)] = 0

    api_key: SecretStr | None = None
    cors_origins: str = ""
    allowed_hosts: str = ""
    access_log: bool = True

    data_root: Path | None = None
    scheduler: str | None = None

    def limits(self) -> Limits:
        return Limits(**{limit.name: getattr(self, limit.name) for limit in fields(Limits)})

    def origins(self) -> list[str]:
        """As a browser writes them: in lower case, and with no final slash."""
        return [origin.removesuffix("/") for origin in _items(self.cors_origins)]

    def hosts(self) -> list[str]:
        return _items(self.allowed_hosts)


def _items(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()
