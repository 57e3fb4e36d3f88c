"""What the changes add up to: overall, and by battery, group and form."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools, Ints
from ...groups import group_name, name_files
from ...scoring.scale import find_cut_thetas, list_possible_levels
from ..runs import Run
from .examinees import PairedResults, Pairing, Side
from .findings import AtOrAbove, Effect, Effects, FormEffect, Move, RawCut, Reissue

SCHOOL = "school"  # the kept column to group by when the study names none


@dataclass(frozen=True)
class Groups:
    """Each examinee's place among `keys`, in the old run and in the new."""

    keys: list[tuple[str | None, ...]]
    old: Ints
    new: Ints

    @classmethod
    def of(cls, pairing: Pairing, by: list[str]) -> Self:
        """Group both runs' examinees by the columns `by`. With none, all are one group."""
        old, new = pairing.old, pairing.new
        if not by:
            in_old, in_new = (np.zeros(side.people.height, dtype=np.intp) for side in (old, new))
            return cls(keys=[()], old=in_old, new=in_new)

        def values(people: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame({str(n): people.get_column(name) for n, name in enumerate(by)})

        now = values(new.people)
        if all(name in old.people for name in by):
            then = values(old.people)
        else:  # the old run did not keep the columns, so the new run's values stand in
            source = np.full(old.people.height, now.height)
            source[old.rows] = new.rows
            then = pl.concat([now, now.clear(1)])[source]
        both = now if old.people is new.people else pl.concat([then, now])
        keys = both.unique().sort(both.columns, nulls_last=True)
        numbered = both.join(
            keys.with_row_index(), on=both.columns, nulls_equal=True, maintain_order="left"
        )
        places = numbered["index"].to_numpy().astype(np.intp)
        return cls(keys=keys.rows(), old=places[: then.height], new=places[-now.height :])

    def count(self, places: Ints, weights: np.ndarray | None = None) -> np.ndarray:
        """For each group, how often it is in `places`, or the sum of its `weights`."""
        return np.bincount(places, weights, len(self.keys))


def measure_effects(
    whole: PairedResults, parts: list[PairedResults], changed: Bools, reprint: Bools
) -> Effects:
    """Sum up the changes in the `whole` test and in its batteries, `parts`.

    Of the examinees in both runs, `changed` marks those with another result, and `reprint` also
    those with another printed detail, such as a name.
    """
    pairing, run = whole.pairing, whole.pairing.new.run
    schools = [name for name in pairing.new.people.columns if name.lower() == SCHOOL]
    by = list(run.report.group_by) or schools[:1]
    everyone, groups = Groups.of(pairing, []), Groups.of(pairing, by)
    affected = np.any([results.affected for results in (whole, *parts)], axis=0)
    held = [
        results.new["held_harmless"].fill_null(False)
        for results in (whole, *parts)
        if "held_harmless" in results.new
    ]
    had, has = (side[whole.score].is_not_null() for side in (whole.then, whole.now))
    return Effects(
        score=whole.score,
        overall=_measure_with_transitions(whole, everyone, changed),
        affected=int(affected.sum()),
        held_harmless=int(np.any(held, axis=0).sum()),
        scores_lost=int((had & ~has).sum()),
        scores_gained=int((has & ~had).sum()),
        batteries=[_measure_with_transitions(part, everyone, part.changed) for part in parts],
        group_by=by,
        groups=_measure_by_group(whole, groups, changed) if by else [],
        forms=_measure_by_form(pairing, changed, affected),
        raw_cuts=_find_moved_raw_cuts(pairing.old.run, run),
        reissue=_list_reissues(pairing, groups if run.report.group_by else everyone, reprint),
    )


def _index_levels(side: Side, results: pl.DataFrame) -> tuple[list[str], Ints]:
    """The run's levels from the lowest, and each examinee's place in them; past the end if none."""
    scale = side.run.scale
    if not (scale and scale.levels):
        return [], np.zeros(results.height, dtype=np.intp)
    names = list_possible_levels(scale)
    places = results["level"].cast(pl.Enum(names)).to_physical().fill_null(len(names))
    return names, places.to_numpy().astype(np.intp)


def _measure_by_group(results: PairedResults, groups: Groups, changed: Bools) -> list[Effect]:
    old, new = results.pairing.old, results.pairing.new
    place, change = groups.new[new.rows], results.score_change
    scored = ~np.isnan(change)
    moved = np.flatnonzero(scored & (change != 0))
    by_size = moved[np.argsort(np.abs(change[moved]), kind="stable")]
    largest = dict(zip(place[by_size].tolist(), change[by_size].tolist(), strict=True))
    total = groups.count(place[moved], change[moved])

    old_names, old_level = _index_levels(old, results.old)
    new_names, new_level = _index_levels(new, results.new)
    # Up and down have a meaning only for levels that both runs have.
    same_rank = [new_names.index(name) if name in new_names else np.nan for name in old_names]
    ranks = np.array([*range(len(new_names)), np.nan])
    steps = ranks[new_level[new.rows]] - np.array([*same_rank, np.nan])[old_level[old.rows]]
    masks = (changed, change > 0, change < 0, steps > 0, steps < 0, scored)
    counts = np.column_stack([groups.count(place), *(groups.count(place[m]) for m in masks)])
    old_counts = _cross_tabulate(groups.old, old_level, len(groups.keys), len(old_names) + 1)
    new_counts = _cross_tabulate(groups.new, new_level, len(groups.keys), len(new_names) + 1)

    effects = []
    for number, key in enumerate(groups.keys):
        examinees, any_result, up, down, level_up, level_down, n = counts[number].tolist()
        then = dict(zip(old_names, old_counts[number].tolist(), strict=False))
        now = dict(zip(new_names, new_counts[number].tolist(), strict=False))
        cuts = dict.fromkeys([*new_names[1:], *old_names[1:]])
        effects.append(
            Effect(
                name=group_name(key) if key else results.battery,
                examinees=examinees,
                scored=n,
                changed=any_result,
                up=up,
                down=down,
                mean_change=float(total[number] / n) if n else None,
                largest_change=largest.get(number, 0.0) if n else None,
                level_up=level_up,
                level_down=level_down,
                old_levels=then,
                new_levels=now,
                at_or_above=[
                    AtOrAbove(
                        level=cut,
                        old=percent_at_or_above(cut, then),
                        new=percent_at_or_above(cut, now),
                    )
                    for cut in cuts
                ],
            )
        )
    return effects


def percent_at_or_above(level: str, counts: dict[str, int]) -> float | None:
    """The percent at or above `level`, from counts that start at the lowest. None if unknown."""
    if level not in counts or not any(counts.values()):
        return None
    values = list(counts.values())
    return 100 * sum(values[list(counts).index(level) :]) / sum(values)


def _cross_tabulate(rows: Ints, columns: Ints, height: int, width: int) -> Ints:
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def _measure_with_transitions(results: PairedResults, everyone: Groups, changed: Bools) -> Effect:
    old, new = results.pairing.old, results.pairing.new
    (old_names, then), (new_names, now) = (
        _index_levels(old, results.then),
        _index_levels(new, results.now),
    )
    counts = _cross_tabulate(then, now, len(old_names) + 1, len(new_names) + 1)
    moves = [
        Move(old=before, new=after, n=int(counts[row, column]))
        for row, before in enumerate([*old_names, None])
        for column, after in enumerate([*new_names, None])
        if old_names and new_names
    ]
    return replace(_measure_by_group(results, everyone, changed)[0], transitions=moves)


def _measure_by_form(pairing: Pairing, changed: Bools, affected: Bools) -> list[FormEffect]:
    if pairing.new.run.kind != "items":
        return []
    by = ["form"] if pairing.new.run.settings["responses"]["form"] else []
    forms = Groups.of(pairing, by)
    touched = _count_touched(pairing, forms, affected)
    examinees = forms.count(forms.new)
    changes = forms.count(forms.new[pairing.new.rows[changed]])
    return [
        FormEffect(
            form=key[0] if key else None,
            examinees=int(examinees[n]),
            changed=int(changes[n]),
            identical=not touched[n],
        )
        for n, key in enumerate(forms.keys)
    ]


def _count_touched(pairing: Pairing, groups: Groups, marked: Bools) -> Ints:
    """In each group, the marked examinees and those who joined or left it."""
    then, now = groups.old[pairing.old.rows], groups.new[pairing.new.rows]
    places = [now[marked | (then != now)], then[then != now]]
    places += [groups.old[pairing.old.alone], groups.new[pairing.new.alone]]
    return groups.count(np.concatenate(places))


def _list_reissues(pairing: Pairing, groups: Groups, reprint: Bools) -> list[Reissue]:
    pages, examinees = _count_touched(pairing, groups, reprint), groups.count(groups.new)
    stems = name_files([key for key, n in zip(groups.keys, examinees, strict=True) if key and n])
    return [
        Reissue(
            group=group_name(key) if key else None,
            file_stem=stems.get(key),
            examinees=int(examinees[n]),
            pages=int(pages[n]),
        )
        for n, key in enumerate(groups.keys)
        if pages[n]
    ]


def _find_moved_raw_cuts(old: Run, new: Run) -> list[RawCut]:
    then, now = _find_raw_cuts(old), _find_raw_cuts(new)
    return [
        RawCut(form=form, battery=battery, level=level, old=before, new=raw)
        for (form, battery, level), raw in now.items()
        if (before := then.get((form, battery, level), raw)) != raw
    ]


def _find_raw_cuts(run: Run) -> dict[tuple[str | None, str | None, str], int | None]:
    """The lowest raw score that reaches each level, by form, battery and level."""
    table, scale, lowest = run.read_if_any("raw_to_scale"), run.scale, {}
    if table is not None and scale:
        for (form, battery), rows in table.group_by("form", "battery", maintain_order=True):
            for level in find_cut_thetas(scale):
                reaching = rows.filter(pl.col("scale_score") >= scale.levels[level])["raw_score"]
                lowest[form, battery, level] = reaching.min()
    return lowest
