"""What item and rating checks share: harm, suspect sets of examinees, dimensions and copies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.screening.misfit import sum_by_unit
from ...psychometrics.screening.runs import RowRun, join_runs
from ...psychometrics.screening.structure import Split
from ...schemas.checks import Check, not_run, passed
from ...schemas.errors import counted, listed
from ...schemas.study.shared import ScaleSettings
from ..groups import NO_GROUP
from ..scoring.scale import build_scale, find_cut_thetas
from ..tables import read_columns

MATERIAL = 0.025  # SDs of the scores, or the share of the examinees who change level
FEWEST_LEVELS = 5  # examinees; fewer can change level just by being next to a cut

FEWEST_IN_A_UNIT = 10  # examinees

FEWEST_EXAMINEES = 20
CLEAR_Z = 4.0
# True-score correlations. Real tests go down to 0.44 for a short passage and 0.66 for a long set.
OPPOSED, UNRELATED, TWO_SUBJECTS, LOOSE = -0.2, 0.3, 0.55, 0.6
LONG_SET = 10  # parts
SMALLEST_SHARE = 0.2  # of the parts; a smaller set has little effect on the score

RUN = 10  # examinees; single ones can be alike by chance, but not so many in the same order
CHANCE = 1e-4  # the most runs that may be expected to match by chance
SAMPLE = 5000  # examinees, to estimate how often two have the same responses


@dataclass(frozen=True)
class Harm:
    """How much the examinees' scores would change if a fault were repaired."""

    examinees: int  # compared
    shift: float  # of the mean, in SDs of the scores; positive if they are too low now
    change: float  # the mean absolute change, in the same SDs
    levels: int | None  # examinees who would change level; None if that is not known

    @classmethod
    def between(
        cls, now: Floats, mended: Floats, scale: ScaleSettings | None, sd: float | None = None
    ) -> Self:
        """Compare the same examinees' thetas as they are `now` and once repaired.

        Changes are in units of `sd`, by default the SD of these thetas. Non-finite pairs are left
        out.
        """
        both = np.isfinite(now) & np.isfinite(mended)
        now, mended = now[both], mended[both]
        if not len(now):
            return cls(examinees=0, shift=0.0, change=0.0, levels=None)
        moved = (mended - now) / max(sd or max(now.std(), mended.std()), 1e-9)
        levels = None
        if scale and find_cut_thetas(scale):
            reporting = build_scale(scale)
            levels = int(
                (
                    reporting.level(reporting.report(now))
                    != reporting.level(reporting.report(mended))
                ).sum()
            )
        return cls(
            examinees=len(now),
            shift=float(moved.mean()),
            change=float(np.abs(moved).mean()),
            levels=levels,
        )

    def reaches(self, bar: float = MATERIAL) -> bool:
        """Whether scores move by `bar` SDs on average, or that share of examinees changes level."""
        enough = max(FEWEST_LEVELS, bar * self.examinees)
        return self.change >= bar or (self.levels or 0) >= enough

    def __str__(self) -> str:
        """To follow a subject, as in "The repair" or "Freeing it"."""
        if self.change > 5:  # of scores that hardly vary
            text = "changes their scores altogether"
        elif abs(self.shift) > self.change / 2:
            way = "raises" if self.shift > 0 else "lowers"
            text = f"{way} their mean score by {abs(self.shift):.2f} SD"
        else:
            text = f"moves their scores by {self.change:.2f} SD on average"
        if self.levels is None:
            return text
        return f"{text}, and changes the level of {self.levels / self.examinees:.1%} of them"


@dataclass(frozen=True)
class Suspect:
    """Examinees who stand out together, and so get a closer look."""

    check: str
    subject: str
    title: str  # such as "school 07"
    rows: Ints  # in the input, from 0
    strength: float  # the strongest suspect is looked at first, and takes the blame


def rank_suspects(units: list[Suspect], runs: Iterable[RowRun]) -> list[Suspect]:
    """Suspect groups, files and runs of rows in one list, the strongest first.

    A run that nearly coincides with a group or a file goes by that name.
    """
    suspects = list(units)
    for start, stop, strength in join_runs(runs):
        if stop - start >= FEWEST_IN_A_UNIT and not any(
            _matches_run(u, start, stop) for u in units
        ):
            title = f"the batch from about examinee {start + 1:,} to {stop:,} in the input"
            suspects.append(
                Suspect(
                    check="rows_fit",
                    subject=f"{start + 1}-{stop}",
                    title=title,
                    rows=np.arange(start, stop),
                    strength=strength,
                )
            )
    return sorted(suspects, key=lambda suspect: -suspect.strength)


def _matches_run(unit: Suspect, start: int, stop: int) -> bool:
    shared = np.searchsorted(unit.rows, stop) - np.searchsorted(unit.rows, start)
    return bool(shared >= 0.75 * max(len(unit.rows), stop - start))


@dataclass(frozen=True)
class Partition:
    """A division of the examinees into units, such as schools or files.

    `codes` has each examinee's index in `names`, and `check` names the check that judges the units.
    """

    check: str
    noun: str
    names: list[str]
    codes: Ints

    @property
    def sizes(self) -> Ints:
        """The number of examinees in each unit."""
        return np.bincount(self.codes, minlength=len(self.names))[: len(self.names)]

    def add_up(self, values: Floats) -> Floats:
        """Sum examinees x columns values within units, giving units x columns."""
        return sum_by_unit(values, self.codes, len(self.names) + 1)[:-1]

    def suspects(self, strength: Floats) -> list[Suspect]:
        """The units whose strength is above 0, if they are large enough to judge."""
        chosen = np.flatnonzero((strength > 0) & (self.sizes >= FEWEST_IN_A_UNIT))
        return [
            Suspect(
                check=self.check,
                subject=self.names[unit],
                title=self.title(unit),
                rows=rows,
                strength=float(strength[unit]),
            )
            for unit, rows in self.rows_of(chosen)
        ]

    def title(self, unit: int) -> str:
        """Such as "school 07". A name that has the noun in it stands alone."""
        name = self.names[unit]
        return name if self.noun.lower() in name.lower() else f"{self.noun} {name}"

    def rows_of(self, units: Ints) -> Iterator[tuple[int, Ints]]:
        """Each of these units, with its rows in rising order."""
        rows = np.flatnonzero(np.isin(self.codes, units))
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        ends = np.cumsum(self.sizes[units])
        return zip(units.tolist(), np.split(rows, ends)[:-1], strict=True)


def partition_groups(people: pl.LazyFrame, group_by: Sequence[str]) -> list[Partition]:
    """A partition for each depth of `group_by`: districts, then the schools within them."""
    partitions = []
    columns = read_columns(people, group_by).get_columns() if group_by else []
    for depth in range(1, len(columns) + 1):
        values = [
            pl.lit(column.alias("")).cast(pl.String).fill_null(NO_GROUP)
            for column in columns[:depth]
        ]
        labels = pl.select(pl.concat_str(values, separator=" / ")).to_series()
        partitions.append(partition_by(labels, "group_fit", group_by[depth - 1]))
    return partitions


def partition_by(labels: pl.Series, check: str, noun: str) -> Partition:
    """Partition the examinees by label. One with no label gets a code past the last unit."""
    names = labels.drop_nulls().unique().sort()
    codes = (
        labels.cast(pl.Enum(names)).to_physical().cast(pl.Int32).fill_null(len(names)).to_numpy()
    )
    return Partition(check=check, noun=noun, names=names.to_list(), codes=codes)


def pass_partitions(partitions: Sequence[Partition]) -> list[Check]:
    """The rows that say how many units were checked, and how many were too small."""
    checks = []
    for partition in partitions:
        sizes = partition.sizes
        large, check, noun = sizes >= FEWEST_IN_A_UNIT, partition.check, partition.noun
        if large.any():
            finding = f"By {noun}: {int(large.sum()):,} checked, and none stands out."
            checks.append(passed(check, finding, int(sizes[large].sum())))
        if not large.all():
            few = counted(FEWEST_IN_A_UNIT, "examinee")
            why = f"By {noun}: {int((~large).sum()):,} had under {few}, which is too few to check."
            checks.append(not_run(check, why, f"small, by {noun}"))
    return checks


def judge_split(
    split: Split | None,
    names: Sequence[str],
    noun: str,
    subject: str | None,
    examinees: int,
    remedies: tuple[str, str],
) -> Check:
    """The `one_dimension` finding on a split of the items or criteria `names` into two sets.

    `remedies` are for sets that correlate negatively, and for sets that are unrelated.
    """
    if split is None or split.z < CLEAR_Z or split.correlation >= LOOSE:
        return passed("one_dimension", f"No set of {noun} stands apart.", examinees)
    sets = [[*compress(names, split.first)], [*compress(names, ~split.first)]]
    smaller, larger = sorted(sets, key=lambda members: (len(members), members[0] == names[0]))
    finding = (
        f"The {noun} fall into two sets whose true scores correlate {split.correlation:.2f}: "
        f"{listed(smaller, 12)}; and {listed(larger)}."
    )
    noted_split = Check(
        check="one_dimension",
        subject=subject,
        verdict="noted",
        finding=finding,
        examinees=examinees,
    )
    if split.correlation < OPPOSED:
        cause = "One set is worded or scored in reverse. The data cannot say which way is up."
        return replace(noted_split, verdict="held", likely_cause=cause, remedy=remedies[0])
    limit = TWO_SUBJECTS if len(smaller) >= LONG_SET else UNRELATED
    if split.correlation < limit and len(smaller) >= SMALLEST_SHARE * len(names):
        cause = "They are two subjects, or one set was joined to the wrong examinees."
        return replace(noted_split, verdict="held", likely_cause=cause, remedy=remedies[1])
    return noted_split


def hash_ratings(ratings: pl.DataFrame) -> pl.DataFrame:
    """Each examinee's `fingerprint`, in the order first met. Their ratings' order is ignored."""
    by_rating = ratings.drop("person_id").hash_rows() // 2**16  # so that a sum cannot overflow
    hashes = ratings.select("person_id", fingerprint=by_rating)
    return hashes.group_by("person_id", maintain_order=True).sum()


def find_copies(fingerprints: Ints, form: str | None = None) -> list[Check]:
    """Find runs of examinees that occur twice, from a hash of each one's responses in order."""
    hashes = fingerprints[np.append(True, fingerprints[1:] != fingerprints[:-1])]
    if len(hashes) < 2 * RUN:
        return []
    counts = np.unique(hashes[:SAMPLE], return_counts=True)[1]
    match_rate = float((counts * (counts - 1)).sum() / counts.sum() ** 2)
    if len(hashes) ** 2 * match_rate**RUN > CHANCE:  # the test is too short to tell
        return []
    runs = np.zeros(len(hashes) - RUN + 1, dtype=np.uint64)
    for offset in range(RUN):
        runs = runs * np.uint64(1_000_003) + hashes[offset : offset + len(runs)]
    runs.sort()
    if not (repeats := int((runs[1:] == runs[:-1]).sum())):
        return [passed("copied_rows", "No run of examinees' responses is there twice.")]
    copies = repeats + RUN - 1
    finding = (
        f"About {copies:,} examinees{f' of form {form}' if form else ''} repeat the responses of "
        "earlier ones, mark for mark and in the same order."
    )
    cause, remedy = "A batch was read twice, or pasted over another.", "Export the file again."
    return [
        Check(
            check="copied_rows",
            subject=form,
            verdict="held",
            finding=finding,
            examinees=copies,
            likely_cause=cause,
            remedy=remedy,
        )
    ]
