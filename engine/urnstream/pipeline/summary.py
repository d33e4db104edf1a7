"""What a run tells its caller, as it goes and at its end."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from urnstream.contract import Lag
from urnstream.pipeline.commit import Commits
from urnstream.state.dirichlet import DirichletState


@dataclass
class Summary:
    """What a run has done so far."""

    state: DirichletState
    rejects: str
    """Where the records that were set aside are."""
    coming_rows: pa.Table | Callable[[], pa.Table] = field(repr=False)
    """Behind `rows`, so that a run waits for them only if it is asked."""
    accepted: int = 0
    rejected: int = 0
    filtered: int = 0
    """Records that `where` left out, or that had no elements to explode."""
    already_counted: int = 0
    """Records that were passed over, since the state had counted them in an earlier run."""
    caught_up: int = 0
    """Events that were counted again without rows, since the output had those."""
    tallies: Counter[str] = field(default_factory=Counter)
    """What the stages have counted."""
    reject_counts: Counter[str] = field(default_factory=Counter)
    first_rejects: dict[str, str] = field(default_factory=dict)
    """For each `code` of reject, as above: the position and the reason of the first."""
    seconds: float = 0.0
    progress: float | None = None
    finished: bool = False
    """Whether the input's end was reached."""
    set_aside: pa.Table | None = None
    """The rejects of the latest batch."""
    job: dict[str, Any] = field(default_factory=dict)
    """The settings that a restart would inherit."""
    commits: Commits = field(default_factory=Commits)
    lag: Callable[[], Lag | None] | None = None
    latencies: deque[float] = field(default_factory=lambda: deque(maxlen=64))
    """For recent batches, the seconds from being decoded to being written."""

    @property
    def rows(self) -> pa.Table:
        """The forecasts for the latest batch."""
        if callable(self.coming_rows):
            self.coming_rows = self.coming_rows()
        return self.coming_rows

    @property
    def first_reject(self) -> str | None:
        return next(iter(self.first_rejects.values()), None)

    @property
    def forecast(self) -> int:
        """The accepted events that had a forecast. Under `moves`, a key's first value has none."""
        return self.accepted - self.tallies["first_values"]

    @property
    def unusable_odds(self) -> int:
        """Events that were counted, but whose odds gave no signals."""
        return self.tallies["unusable_odds"]
