"""What a server is told: which models to serve, and the settings that they share."""

import dataclasses
import errno
import math
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tfc import Config
from tfc._formats.location import Location
from tfc._formats.model_files import StrPath
from tfc._model.batching.batcher import check_limits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The limits and options of every model. `tfc.serving.app` says what each one means."""

    batch_size: int | None
    max_delay: float
    max_queue: int
    max_body_bytes: int
    timeout: float
    poll_interval: float
    optimize: bool
    tags: str | Iterable[str] | None
    config: Config

    def __post_init__(self) -> None:
        check_limits(
            1 if self.batch_size is None else self.batch_size, self.max_delay, self.max_queue
        )
        if operator.index(self.max_body_bytes) < 1:
            raise ValueError(f"max_body_bytes must be at least 1, not {self.max_body_bytes}")
        for name in ("timeout", "poll_interval"):
            if not isinstance(seconds := getattr(self, name), numbers.Real):
                raise TypeError(f"{name} is a number of seconds, not {seconds!r}")
            if not 0 < float(seconds) < math.inf:
                raise ValueError(f"{name} is a number of seconds above 0, not {seconds}")
        if not isinstance(self.tags, str | None):  # Every load reads them again.
            object.__setattr__(self, "tags", tuple(self.tags))


class ModelConfig(NamedTuple):
    """One model to serve."""

    name: str
    location: Location
    labels: Mapping[str, int]
    """The version that each label means."""


def model_configs(
    paths: Mapping[str, StrPath], labels: Mapping[str, Mapping[str, int]]
) -> list[ModelConfig]:
    """Check and combine the models' paths and labels, which are both keyed by name."""
    if not isinstance(paths, Mapping):
        raise TypeError(f"models is a mapping of names to paths, not {type(paths).__name__}")
    if not paths:
        raise ValueError("there is no model to serve")
    if strays := [name for name in labels if name not in paths]:
        raise ValueError(f"there are labels for {strays[0]!r}, which is not among the models")
    return [
        ModelConfig(_segment(name), _existing(path), _labels(labels.get(name, {})))
        for name, path in paths.items()
    ]


def _segment(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of a model or a label is a str, not {name!r}")
    if not name or "/" in name or ":" in name:
        raise ValueError(f"a name in a URL is not empty, and has no '/' or ':', unlike {name!r}")
    return name


def _labels(versions: Mapping[str, int]) -> dict[str, int]:
    return {_segment(label): operator.index(number) for label, number in versions.items()}


def _existing(path: StrPath) -> Location:
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return Location.of(Path(path).absolute())
