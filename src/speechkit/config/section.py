"""What every part of the config has in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """A frozen group of settings. The docstring under a field is its manual entry.

    The loader makes every `Path` field absolute: from the config file that set it, or from the
    current folder for `--set`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    def settings(self, prefix: str, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """The values by dotted key, as the ledger records them. Paths are inputs, not settings."""
        return {
            f"{prefix}.{key}": list(value) if isinstance(value, tuple) else value
            for key, value in self.items()
            if key not in without and not isinstance(value, Path)
        }

    def items(self) -> Iterator[tuple[str, Any]]:
        """Every (dotted key, value) in and under this section."""
        for name, value in self:
            if isinstance(value, Section):
                yield from ((f"{name}.{key}", leaf) for key, leaf in value.items())
            else:
                yield name, value


class Experiment(Section):
    """The top-level keys that both pipelines have."""

    version: Literal[1] = 1
    """Version of the config format."""
    name: Annotated[str, Field(pattern=r"^[^/.\x00][^/\x00]*$")] = "default"
    """The experiment's folder under exp/. Defaults to the recipe's name."""
    seed: Count = 0
    """Seed of every random choice."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """auto, cpu, cuda or cuda:N."""
    jobs: Size | None = None
    """Parallel workers. Default: one per available core."""
