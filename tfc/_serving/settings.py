"""The settings that all the models of an application share."""

import dataclasses
import math
import numbers
import operator
from collections.abc import Iterable

from tfc import Config
from tfc._model.batching.batcher import check_limits


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """`tfc.serving.app` says what each one means."""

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
