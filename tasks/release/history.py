"""Checks against the runs that the same results folder has already released."""

import re
from collections.abc import Sequence

import polars as pl

from ...schemas.checks import Check, passed
from ...schemas.errors import counted
from ..cache import stage
from .runs import PEOPLE, RATINGS, Run

REUSED_SHARE = 0.05  # retakers repeat a whole pattern far less often, even on a short test
FEWEST_REUSED = 10
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


def year_of(run: Run) -> int | None:
    """What `{year}` stood for, or else a year in the study's name."""
    named = _YEAR.search(run.name)
    return run.year or (int(named[0]) if named else None)


def is_same_study(one: Run, other: Run) -> bool:
    """Whether the two runs are of one study, in any year."""
    return one.kind == other.kind and _YEAR.sub("", one.name) == _YEAR.sub("", other.name)


def earlier_years(new: Run, released: Sequence[Run]) -> list[Run]:
    """The last released run of each earlier year. `released` has the study's, the latest first."""
    year = year_of(new)
    by_year = {year_of(run): run for run in reversed(released)}
    return [run for own, run in by_year.items() if year and own and own < year]


def past_decisions(new: Run, released: Sequence[Run]) -> dict[str, str | None]:
    """For each id that the study's reason has already released, the likely cause that it had.

    It is None where that was in another year, since the decision was about that year's data.
    """
    reason, decided = new.settings["release"]["reason"], {}
    for run in reversed(released):
        if reason and run.settings.get("release", {}).get("reason") == reason:
            accepted = run.read("checks").filter(verdict="accepted").select("id", "likely_cause")
            is_this_year = year_of(run) == year_of(new)
            decided |= {
                name: (cause or "") if is_this_year else None for name, cause in accepted.rows()
            }
    return decided


@stage("reused responses")
def check_reuse(new: Run, earlier: list[Run]) -> list[Check]:
    """Whether examinees have the very responses that an earlier year has under their ids."""
    now, found = _fingerprints(new), []
    # A pattern that many share, such as a perfect score, can come again by chance.
    telling = now.filter(pl.col("fingerprint").is_unique())
    for old in earlier:
        then = _fingerprints(old)
        same = now.join(then, on=["person_id", "fingerprint"], how="semi").height
        rare = telling.join(then, on=["person_id", "fingerprint"], how="semi").height
        if _responses(old) == _responses(new):
            same = now.height
        elif same < now.height and rare < max(FEWEST_REUSED, REUSED_SHARE * telling.height):
            continue
        found.append(
            Check(
                "reused_responses",
                str(year_of(old)),
                "held",
                f"{same:,} of the {counted(now.height, 'examinee')} have the very responses that "
                f"were scored for {year_of(old)}, in run {old.id}.",
                same,
                "That year's file was delivered or copied again.",
                "Supply this year's responses.",
            )
        )
    years = counted(len(earlier), "earlier year")
    return found or [passed("reused_responses", f"Compared with {years}.", now.height)]


def _responses(run: Run) -> list[str]:
    """The hashes of the responses, without the ids of an item test."""
    return [own for name, own in run.tables.items() if name.startswith(("record/marks/", RATINGS))]


def _fingerprints(run: Run) -> pl.DataFrame:
    """A hash of each examinee's responses. Polars' hashes can be compared in one process only."""
    if run.kind == "ratings":
        ratings = run.read(RATINGS)
        each = ratings.drop("person_id").hash_rows() // 2**16  # so that a sum cannot overflow
        hashes = ratings.select("person_id", fingerprint=each)
        return hashes.group_by("person_id").sum()
    people, parts = run.read(PEOPLE), []
    for form, folder in run.read("record/item_map").select("form", "marks").unique().rows():
        chunks = [name for name in run.tables if name.startswith(f"{folder}/")]
        if chunks:
            own = people if form is None else people.filter(pl.col("form") == form)
            hashes = pl.concat(run.read(chunk).hash_rows() for chunk in chunks)
            parts.append(own.select("person_id", fingerprint=hashes))
    return pl.concat(parts)
