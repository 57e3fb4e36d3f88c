"""Why two runs differ, field by field: the bank, the key, the anchors, tables and settings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from ....schemas.errors import counted
from ...validation.bank import step_columns
from ...validation.forms import CREDIT_TO_ALL, Item
from ..runs import BANK, MODEL, NORMS, Run, read_forms
from .examinees import NOISE
from .findings import ESTIMATED, Area, Edit

_ANCHORING = ("anchors", "group_anchors", "thresholds")
_ABOUT_THE_COMPARISON = ("compare_with", "responses_replaced", "reason", "approved_by")
Rows = dict[Any, dict[str, Any]]


def find_causes(old: Run, new: Run) -> list[Edit]:
    """Every field of the parameters, key, tables, settings and software that differs."""
    edits = list((_diff_item_tests if new.kind == "items" else _diff_rating_models)(old, new))
    norms = [run.read_if_any(NORMS) for run in (old, new)]
    edits += _diff_table("norm table", norms, ["percentile_rank", "stanine"])
    mixtures = (
        {name or "band": values for name, values in run.mixtures.items()} for run in (old, new)
    )
    edits += _diff_rows(
        "band", "calibrated band's mixture changed", "mixture", *_keep_shared(*mixtures)
    )
    then, now = _flatten(old.settings), _flatten(new.settings)
    edits += [
        Edit(
            area="settings",
            kind="setting changed",
            field=name,
            old=then.get(name),
            new=now.get(name),
        )
        for name in now | then
        if then.get(name) != now.get(name)
        # A setting that one run's release did not have is at its default, which is empty.
        and (name in then.keys() & now.keys() or then.get(name) or now.get(name))
        and name not in (f"rescoring.{setting}" for setting in _ABOUT_THE_COMPARISON)
    ]
    if old.code != new.code:
        what = "scoreband or a library changed"
        edits.append(
            Edit(
                area="software",
                kind=what,
                field="code hash",
                old=old.code[:16],
                new=new.code[:16],
            )
        )
    return edits


def _keep_shared(then: Rows, now: Rows) -> tuple[Rows, Rows]:
    """Of each, the rows that both have."""
    names = [name for name in now if name in then]
    return {name: then[name] for name in names}, {name: now[name] for name in names}


def _flatten(settings: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{above}{name}.")
        else:
            flat[above + name] = value
    return flat


def _diff_item_tests(old: Run, new: Run) -> Iterator[Edit]:
    then, now = read_forms(old), read_forms(new)
    used = {item.id for forms in (then, now) for form in forms.values() for item in form.items}
    yield from _diff_bank(old, new, used)
    for form in now | then:
        if form not in then or form not in now:
            yield Edit(area="key", kind="form added" if form in now else "form removed", form=form)
            continue
        before, after = ({item.id: item for item in forms[form].items} for forms in (then, now))
        for item in after | before:
            yield from _diff_item(form, item, before.get(item), after.get(item))
        order = [
            [item for item in items if item in before and item in after]
            for items in (before, after)
        ]
        if order[0] != order[1]:
            yield Edit(area="key", kind="items reordered", field="position", form=form)
    if all(run.settings["scoring"]["table"] for run in (old, new)):
        columns = ["form", "battery", "raw_score", "scale_score"]
        tables = [run.read_if_any("raw_to_scale") for run in (old, new)]
        supplied = [None if table is None else table.select(columns) for table in tables]
        yield from _diff_table("raw-to-scale table", supplied, ["scale_score"])


def _diff_bank(old: Run, new: Run, used: set[str]) -> Iterator[Edit]:
    """The bank as supplied, then the parameters that the runs estimated for themselves."""
    supplied = [_index_by_item(run.read(BANK)) for run in (old, new)]
    for edit in _diff_rows("bank", "parameter changed", "item", *supplied):
        unused = "" if edit.subject in used else ", on no form"
        kind = "bank's key changed" if edit.field == "key" else edit.kind
        yield replace(edit, kind=kind + unused)
    if old.released and new.released:
        then, now = (_index_by_item(run.read("bank")) for run in (old, new))
        estimated = [
            item
            for item in now
            if item in then and (then[item], now[item]) != tuple(s.get(item) for s in supplied)
        ]
        curves = ({item: _select_curve(rows[item]) for item in estimated} for rows in (then, now))
        yield from _diff_rows("bank", ESTIMATED, "item", *curves)


def _index_by_item(bank: pl.DataFrame) -> Rows:
    names = ["model", "D", "min_score", "key", "a", "b", "c", *step_columns(bank.columns)]
    rows = bank.sort("item_id").select("item_id", *names, "prior_mean", "prior_sd").to_dicts()
    known = [{name: value for name, value in row.items() if value is not None} for row in rows]
    return {row.pop("item_id"): row for row in known}


def _select_curve(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in row if name not in ("key", "prior_mean", "prior_sd")}


def _diff_item(form: str | None, name: str, then: Item | None, now: Item | None) -> Iterator[Edit]:
    if then is None or now is None:
        yield Edit(
            area="key", kind="item added" if now else "item removed", subject=name, form=form
        )
        return
    if then.key != now.key:
        old_key, new_key = ("|".join(item.key) or None for item in (then, now))
        yield Edit(
            area="key",
            kind=_name_key_change(then.key, now.key),
            subject=name,
            field="key",
            old=old_key,
            new=new_key,
            form=form,
        )
    if then.role != now.role:
        kind = "item restored" if then.role == "dropped" else "role changed"
        kind = "item dropped" if now.role == "dropped" else kind
        yield Edit(
            area="key",
            kind=kind,
            subject=name,
            field="role",
            old=then.role,
            new=now.role,
            form=form,
        )
    for field in ("subtest", "battery", "model", "min_score", "max_score", "reverse"):
        before, after = getattr(then, field), getattr(now, field)
        if before != after:
            yield Edit(
                area="key",
                kind=f"{field} changed",
                subject=name,
                field=field,
                old=before,
                new=after,
                form=form,
            )


def _name_key_change(then: tuple[str, ...], now: tuple[str, ...]) -> str:
    if now == CREDIT_TO_ALL:
        return "credit to all"
    return "second key accepted" if then and set(then) < set(now) else "key changed"


def _diff_table(title: str, tables: list[pl.DataFrame | None], values: list[str]) -> Iterator[Edit]:
    """Edits to the `values` columns of rows that are matched by their other columns.

    A table that one run lacks gives none, since that shows in the settings.
    """
    if tables[0] is not None and tables[1] is not None:
        rows = [_index_by_other_columns(table, values) for table in (tables[0], tables[1])]
        yield from _diff_rows("tables", f"{title} changed", f"{title} row", *rows)


def _index_by_other_columns(table: pl.DataFrame, values: list[str]) -> Rows:
    def label(row: dict[str, Any]) -> str:
        others = [name for name in row if name not in values and row[name] is not None]
        return ", ".join(f"{name} {row[name]}" for name in others)

    return {label(row): {name: row[name] for name in values} for row in table.to_dicts()}


def _diff_rows(area: Area, kind: str, noun: str, then: Rows, now: Rows) -> Iterator[Edit]:
    for name in now | then:
        if name not in then or name not in now:
            yield Edit(
                area=area, kind=f"{noun} {'added' if name in now else 'removed'}", subject=name
            )
            continue
        for field in now[name] | then[name]:
            if (before := then[name].get(field)) != (after := now[name].get(field)):
                yield Edit(area=area, kind=kind, subject=name, field=field, old=before, new=after)


def _diff_rating_models(old: Run, new: Run) -> Iterator[Edit]:
    """The anchors, what a FACETS file sets, and the measures that the runs estimated."""
    then, now = old.read_json(MODEL), new.read_json(MODEL)
    before, after = _index_anchors(then), _index_anchors(now)
    examinees = [name for name in before | after if name[0] == "person_id"]
    if moved := sum(before.pop(name, None) != after.pop(name, None) for name in examinees):
        yield Edit(
            area="anchors", kind="examinees' anchors changed", subject=counted(moved, "examinee")
        )
    labelled = (
        {" ".join(name): row for name, row in anchors.items()} for anchors in (before, after)
    )
    yield from _diff_rows("anchors", "anchor changed", "anchor", *labelled)
    if new.settings["ratings"]["facets_spec"]:
        for name in now | then:
            if name not in _ANCHORING and then.get(name) != now.get(name):
                yield Edit(
                    area="settings",
                    kind="model changed",
                    field=name,
                    old=then.get(name),
                    new=now.get(name),
                )
    if old.released and new.released:
        shared = _keep_shared(_read_estimated(old), _read_estimated(new))
        for edit in _diff_rows("measures", ESTIMATED, "element", *shared):
            if None in (edit.old, edit.new) or abs(edit.new - edit.old) > NOISE["ratings"]:
                yield edit


def _index_anchors(options: dict[str, Any]) -> Rows:
    rows: Rows = {}
    for facet, measures in options.get("anchors", {}).items():
        rows |= {(facet, name): {"measure": value} for name, value in measures.items()}
    for facet, groups in options.get("group_anchors", {}).items():
        for group, measures in groups.items():
            rows |= {(facet, n): {"measure": v, "group": group} for n, v in measures.items()}
    for scale, steps in options.get("thresholds", {}).items():
        rows["thresholds of", scale] = {f"category {k}": value for k, value in steps.items()}
    return rows


def _read_estimated(run: Run) -> Rows:
    free = (pl.col("facet") != "person") & pl.col("anchor").ne_missing("element")
    elements = run.scan("elements").filter(free).select("facet", "element", "measure").collect()
    rows: Rows = {f"{facet} {name}": {"measure": value} for facet, name, value in elements.rows()}
    steps = run.read("thresholds").filter(pl.col("anchored").ne_missing(True))
    for scale, category, value in steps.select("scale", "category", "threshold").rows():
        rows.setdefault(f"thresholds of {scale}", {})[f"category {category:g}"] = value
    return rows
