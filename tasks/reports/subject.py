"""What the technical report of either kind of study draws on. Each kind adds its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from ...schemas.mixture_file import SavedMixture
from ...schemas.study.items import Scoring
from ...schemas.study.ratings import RatingScoring
from ...schemas.study.reporting import ScaleSettings
from ..audit.findings import Audited
from ..cache import Stored
from .sections import Grouping


@dataclass(frozen=True)
class AnySetup:
    """The settings that the report reads, so that a change to any other leaves it cached."""

    scoring: Scoring | RatingScoring
    scale: ScaleSettings | None
    grouping: Grouping


@dataclass(frozen=True)
class AnySubject(ABC):
    setup: AnySetup
    audits: Sequence[Audited]

    @property
    @abstractmethod
    def tables(self) -> Mapping[str, Stored]:
        """By the names under which they are published."""

    @property
    @abstractmethod
    def mixtures(self) -> list[SavedMixture]:
        """Those of the calibrated band."""

    @property
    def minimum(self) -> int:
        return self.setup.grouping.minimum

    def table(self, name: str) -> pl.DataFrame | None:
        """None unless this run has the table and it has rows."""
        stored = self.tables.get(name)
        return stored.read() if stored and stored.rows else None
