"""The examinees of two runs side by side: whose responses and whose results differ."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools, Floats, Ints
from ....schemas.tables.shared import SCALED
from ...files.names import drop_name
from ...validation.forms import OTHER, STATES, Item
from ..runs import PEOPLE, RATINGS, RecordedForm, Run, is_on_form, read_forms, select_present

_CODE_SETTINGS = ("blank", "trailing_omits", *STATES)
CORRECTED_SHARE = 0.1  # of an examinee's responses; with more changed, they sat the test again

_ESTIMATE = {"items": "theta", "ratings": "measure"}
_THETA_BAND = ("theta_lower", "theta_upper")
NOISE = {"items": 1e-8, "ratings": 1e-6}  # a many-facet fit is iterated only so far
_RAW = {"items": ("raw_score", "max_raw_score"), "ratings": ("raw_score", "mean_score")}
# Local norms and the classical SEMs depend on the cohort by definition, and are not here.
ALSO_REPORTED = ("flags", "pattern", "profile", "standing", "percentile_rank", "stanine")
_ERRORS = ("se_theta", "se_personal")
_KEPT_BESIDE = ("fair_average", "computed_scale_score", "computed_level", "held_harmless")


@dataclass(frozen=True)
class Side:
    """One run's examinees, and the rows of those who are in both runs, in the new run's order."""

    run: Run
    people: pl.DataFrame
    rows: Ints
    in_place: bool  # the rows are simply the first ones

    def shared(self, table: pl.DataFrame) -> pl.DataFrame:
        """The rows of the examinees in both runs, from a table of all of this run's."""
        return table.head(len(self.rows)) if self.in_place else table[self.rows]

    @property
    def alone(self) -> Bools:
        """Whether each examinee is missing from the other run."""
        alone = np.ones(self.people.height, dtype=bool)
        alone[self.rows] = False
        return alone


@dataclass(frozen=True)
class Pairing:
    """Two runs with their examinees matched by id. Its length is the number in both."""

    old: Side
    new: Side

    @classmethod
    def of(cls, old: Run, new: Run) -> Self:
        """Read both runs' examinees and match them."""
        now = new.read(PEOPLE)
        then = now if old.tables[PEOPLE] == new.tables[PEOPLE] else old.read(PEOPLE)
        both = min(then.height, now.height)
        in_place = then is now or then["person_id"][:both].equals(now["person_id"][:both])
        old_rows = new_rows = np.arange(both)
        if not in_place:
            ids = [people.select("person_id").with_row_index() for people in (now, then)]
            rows = ids[0].join(ids[1], on="person_id", maintain_order="left")
            new_rows, old_rows = rows.select("index", "index_right").cast(pl.Int64).to_numpy().T
        return cls(
            old=Side(run=old, people=then, rows=old_rows, in_place=in_place),
            new=Side(run=new, people=now, rows=new_rows, in_place=in_place),
        )

    def __len__(self) -> int:
        return len(self.new.rows)

    def details_changed(self) -> dict[str, Bools]:
        """By kept column, which of the shared examinees have another value in it."""
        if self.old.people is self.new.people:
            return {}
        then, now = (side.shared(side.people) for side in (self.old, self.new))
        columns = [name for name in now.columns[1:] if name in then.columns]
        differing = {
            name: drop_name(then.get_column(name))
            .ne_missing(drop_name(now.get_column(name)))
            .to_numpy()
            for name in columns
        }
        return {name: differs for name, differs in differing.items() if differs.any()}


@dataclass(frozen=True)
class ResponseChanges:
    """`changed` and `compared` count the responses of each examinee who is in both runs."""

    changed: Ints
    compared: Ints
    by_item: dict[str, int]
    kept: Ints  # those of the old run that stand as they were

    def of_one_sitting(self, pairing: Pairing) -> bool:
        """Whether most examinees have nearly the same responses in both runs.

        Ids alone do not tell: programmes number from 1 each year, and pupils come back.
        """
        allowed = np.maximum(1, CORRECTED_SHARE * self.compared)
        alike = (self.compared - self.kept <= allowed) & (2 * self.kept > self.compared)
        return 2 * int(alike.sum()) > min(pairing.old.people.height, pairing.new.people.height)


def compare_responses(pairing: Pairing) -> ResponseChanges:
    """Count the responses or ratings that differ, for each examinee who is in both runs."""
    return _compare_marks(pairing) if pairing.new.run.kind == "items" else _compare_ratings(pairing)


def _compare_marks(pairing: Pairing) -> ResponseChanges:
    old, new = pairing.old, pairing.new
    changed, compared = np.zeros((2, len(pairing)), dtype=np.int64)
    by_item: Counter[str] = Counter()
    # With other codes, a missing response changes its kind through the settings, not the data.
    recoded = any(
        old.run.settings["responses"].get(name) != new.run.settings["responses"].get(name)
        for name in _CODE_SETTINGS
    )
    takers = [
        [
            (form, took := is_on_form(name, side.people).to_numpy(), took[side.rows])
            for name, form in read_forms(side.run).items()
        ]
        for side in (old, new)
    ]
    for (then, all_then, took_then), (now, all_now, took_now) in product(*takers):
        both = np.flatnonzero(took_then & took_now)
        was = {item.id: item for item in then.items}
        items = [(was[item.id], item) for item in now.items if item.id in was]
        compared[both] = len(items)
        if not len(both):
            continue
        same_rows = old.in_place and np.array_equal(all_then, all_now)
        if same_rows and _identify_contents(old.run, then) == _identify_contents(new.run, now):
            continue
        marks_then = then.marks(old.run)[:, all_then.cumsum()[old.rows[both]] - 1]
        marks_now = now.marks(new.run)[:, all_now.cumsum()[new.rows[both]] - 1]
        n_changed = np.zeros(len(both), dtype=np.int64)
        for before, after in items:
            marked = marks_then[before.column], marks_now[after.column]
            rows = np.arange(len(both))
            if before.options == after.options:
                rows = np.flatnonzero(marked[0] != marked[1])
            rows = rows[
                _tabulate_differences(before, after, recoded)[marked[0][rows], marked[1][rows]]
            ]
            n_changed[rows] += 1
            by_item[after.id] += len(rows)
        changed[both] = n_changed
    return ResponseChanges(
        changed=changed, compared=compared, by_item=dict(+by_item), kept=compared - changed
    )


def _identify_contents(run: Run, form: RecordedForm) -> list[object]:
    layout = [(item.id, item.options) for item in form.items]
    return [layout, *(run.tables[chunk] for chunk in form.chunks)]


def _tabulate_differences(before: Item, after: Item, recoded: bool) -> Bools:
    """Old marks x new marks: whether the examinee's response must have been another.

    The missing states are negative, so they index from the end.
    """
    states = sorted(STATES.values())

    def differ(then: str | int, now: str | int) -> bool:
        if isinstance(then, int) and isinstance(now, int):
            return then != now and not recoded
        # A response kept only as "other" could be any that the item did not list.
        unlisted = (
            then == OTHER and now not in before.options,
            now == OTHER and then not in after.options,
        )
        is_answer = isinstance(then, str) and isinstance(now, str)
        return then != now and not (any(unlisted) and (is_answer or recoded))

    return np.array(
        [[differ(a, b) for b in (*after.options, *states)] for a in (*before.options, *states)]
    )


def _compare_ratings(pairing: Pairing) -> ResponseChanges:
    """Ratings are matched by examinee and by element of each facet that both runs have."""
    ids = pairing.new.shared(pairing.new.people).select("person_id").with_row_index("(row)")
    then, now = (side.run.read(RATINGS) for side in (pairing.old, pairing.new))
    keys = [name for name in now.columns if name in then.columns and name != "score"]

    def number_repeats(ratings: pl.DataFrame) -> pl.DataFrame:
        labels = pl.DataFrame([ratings.get_column(name).cast(pl.String) for name in keys])
        cell = labels.select(pl.struct(pl.all()).alias("cell"), score=ratings["score"])
        repeat = pl.col("score").rank("ordinal").over("cell")
        return cell.drop_nulls("score").with_columns(repeat=repeat)

    both = number_repeats(then).join(
        number_repeats(now), on=["cell", "repeat"], how="full", coalesce=True, nulls_equal=True
    )
    was, is_now = pl.col("score"), pl.col("score_right")
    kinds = {"added": was.is_null(), "removed": is_now.is_null(), "changed": was != is_now}
    counts = (
        both.group_by(pl.col("cell").struct.field("person_id"))
        .agg(kept=(was == is_now).sum(), **{name: test.sum() for name, test in kinds.items()})
        .join(ids, on="person_id", how="right", maintain_order="right")
    )
    kept, added, removed, changed = (
        counts.select("kept", *kinds).fill_null(0).cast(pl.Int64).to_numpy().T
    )
    totals = {name: int(n.sum()) for name, n in zip(kinds, (added, removed, changed), strict=True)}
    by_kind = {name: total for name, total in totals.items() if total}
    # Ratings added late, or a rater's withdrawn, do not make it another sitting.
    compared = kept + changed + np.minimum(added, removed)
    return ResponseChanges(
        changed=added + removed + changed, compared=compared, by_item=by_kind, kept=kept
    )


def name_band_columns(score: str) -> tuple[str, ...]:
    """The columns with the ends of a score's band."""
    return ("scale_lower", "scale_upper") if score == "scale_score" else _THETA_BAND


def list_batteries(run: Run) -> list[str]:
    """The names of the run's batteries that have scores, in the order of `battery_scores`."""
    if "battery_scores" not in run.tables:
        return []
    names = run.scan("battery_scores").select(pl.col("battery").unique(maintain_order=True))
    return names.collect().to_series().to_list()


def scan_scores(run: Run, battery: str | None) -> pl.LazyFrame:
    """A row for each examinee in order: of a battery, or with None of the whole test."""
    if battery is None:
        return run.scan("scores")
    return run.scan("battery_scores").filter(pl.col("battery") == battery)


def _list_reported_columns(run: Run) -> list[str]:
    """The result columns that examinees see. With a scale, theta is not among them."""
    score = SCALED if run.scale else (_ESTIMATE[run.kind], *_THETA_BAND)
    return ["status", *_RAW[run.kind], *score, *ALSO_REPORTED]


@dataclass(frozen=True)
class PairedResults:
    """Two runs' results for a battery or the whole test. `old` and `new` have everyone."""

    pairing: Pairing
    battery: str | None
    old: pl.DataFrame
    new: pl.DataFrame

    @classmethod
    def of(cls, pairing: Pairing, battery: str | None) -> Self:
        """Read both runs' results for `battery`, or with None for the whole test."""
        runs = pairing.old.run, pairing.new.run
        names = [
            *_list_reported_columns(runs[1]),
            *_list_reported_columns(runs[0]),
            _ESTIMATE[runs[1].kind],
        ]
        names += [*_ERRORS, *_KEPT_BESIDE]
        tables = []
        for side in (pairing.old, pairing.new):
            # A column that the user kept can have a result's name.
            result_columns = [name for name in names if name not in side.people.columns]
            tables.append(select_present(scan_scores(side.run, battery), result_columns))
        old, new = pl.collect_all(tables)
        # A column that one run lacks is null there.
        old, new = (
            pl.concat(
                [table, other.select(c for c in other.columns if c not in table).clear()],
                how="diagonal",
            )
            for table, other in ((old, new), (new, old))
        )
        return cls(pairing=pairing, battery=battery, old=old, new=new)

    @cached_property
    def then(self) -> pl.DataFrame:
        """The old results of the examinees in both runs."""
        return self.pairing.old.shared(self.old)

    @cached_property
    def now(self) -> pl.DataFrame:
        """The new results of the examinees in both runs."""
        return self.pairing.new.shared(self.new)

    @property
    def score(self) -> str:
        """The column to compare: the scale score if both runs have one, or else the estimate."""
        runs = self.pairing.old.run, self.pairing.new.run
        return "scale_score" if all(run.scale for run in runs) else _ESTIMATE[runs[1].kind]

    @cached_property
    def reported(self) -> list[str]:
        """The columns that either run reports to examinees."""
        names = [
            *_list_reported_columns(self.pairing.new.run),
            *_list_reported_columns(self.pairing.old.run),
        ]
        return [name for name in dict.fromkeys(names) if name in self.new]

    @cached_property
    def changed(self) -> Bools:
        """Whether each examinee in both runs has another reported result."""
        return self._find_differing(self.reported, self._noise)

    @cached_property
    def affected(self) -> Bools:
        """Whose estimate or error differs at all, even where rounding hides it."""
        floats = [name for name, kind in self.new.schema.items() if kind.is_float()]
        return self.changed | self._find_differing(floats, 0)

    @cached_property
    def score_change(self) -> Floats:
        """New score less old, for each examinee in both runs. NaN if either is missing."""
        then, now = (side[self.score].cast(pl.Float64).to_numpy() for side in (self.then, self.now))
        # Rounding takes off the noise of subtracting scores that have decimals.
        return np.where(np.abs(now - then) <= self._noise, 0, np.round(now - then, 10))

    @property
    def _noise(self) -> float:
        return NOISE[self.pairing.new.run.kind]

    def _find_differing(self, names: list[str], noise: float) -> Bools:
        differs = np.zeros(len(self.pairing), dtype=bool)
        for name in names:
            then, now = self.then[name], self.now[name]
            unequal = then.ne_missing(now)
            if noise and now.dtype.is_float():
                unequal &= ((then - now).abs() > noise).fill_null(True)
            differs |= unequal.to_numpy()
        return differs

    def rows(self, shared: Bools, with_unpaired: bool) -> pl.DataFrame:
        """Old and new results of the chosen shared examinees, and of those added and removed."""
        old, new = self.pairing.old, self.pairing.new
        shown = [name for name in self.new.columns if name not in _ERRORS]

        def named(when: str, table: pl.DataFrame) -> pl.DataFrame:
            return table.select(shown).select(pl.all().name.prefix(f"{when}_"))

        changed = (
            pl.DataFrame({"row": new.rows[shared]})
            .with_columns(change=pl.lit("changed"))
            .hstack(
                named("old", self.then.filter(shared))
                .hstack(named("new", self.now.filter(shared)))
                .with_columns(score_change=pl.Series(self.score_change[shared], nan_to_null=True))
            )
        )
        parts = [changed]
        for side, table, when, change in (
            (new, self.new, "new", "added"),
            (old, self.old, "old", "removed"),
        ):
            alone = np.flatnonzero(side.alone & with_unpaired)
            parts.append(named(when, table[alone]).with_columns(row=alone, change=pl.lit(change)))
        pairs = [f"{when}_{name}" for name in shown for when in ("old", "new")]
        return pl.concat(parts, how="diagonal").select(
            "row",
            pl.lit(self.battery, pl.String).alias("battery"),
            "change",
            "score_change",
            *pairs,
        )
