"""The columns of a response file that say who each row is about: id, form and kept columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandera.polars as pa
import polars as pl

from ...schemas.errors import listed, raise_if_any
from ...schemas.study.source import ResponseSource
from ...schemas.tables.rules import validated
from .formats import OpenFile
from .names import Faults, Spellings, missing_column
from .rows import ROW_NAMES, ROW_NUMBERS, Rows

Forms = Mapping[str | None, Sequence[str]]
"""Each form's item ids in position order. The form is None when there is only one."""

KEY_LABELS = ("key", "answer key", "answer_key", "answers", "correct answer")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "maximum", "points possible")
NOT_EXAMINEES = [
    spelling(label)
    for label in (*KEY_LABELS, *_TOTALS, "max score", "max points")
    for spelling in (str.lower, str.upper, str.title, str.capitalize)
]


class PersonColumns:
    """Picks out and checks the id, form and kept columns, across all of an input's files."""

    def __init__(self, source: ResponseSource, forms: Forms | None) -> None:
        self.source = source
        self.any_read = False
        self.unmatched_skips = dict.fromkeys(source.skip)  # what `skip` has not yet found
        self.forms: Forms = forms or {}
        self.form_names = [name for name in self.forms if name is not None]
        self.items = self.items_on(self.forms)
        self.form_column = source.form or ("form" if self.form_names else None)
        self.columns = {"person_id": source.id}  # from each name in the output to its heading
        if self.form_column:
            self.columns["form"] = self.form_column
        self.columns |= {name: name for name in source.keep if name not in self.columns}

    @property
    def headings(self) -> list[str]:
        """The headings that the study names for the id, form, kept and ignored columns."""
        return [*self.columns.values(), *self.source.ignore]

    def check_columns(self, opened: OpenFile, responses: Iterable[str]) -> list[str]:
        """Refuse a file without the columns named in the study, and return the other columns."""
        needed = [*self.columns.values(), *responses]
        known = {*needed, *self.source.ignore, ROW_NAMES}
        others = [name for name in opened.columns if name not in known]
        if (
            self.source.form is None
            and len(self.form_names) == 1
            and "form" not in self.source.keep
        ):
            needed.remove("form")
        remedies = {
            self.form_column: "Set `form` to the column that names each examinee's form.",
            self.source.id: "Set `id` to the column that identifies each examinee, or to "
            f'"{ROW_NUMBERS}" to number them.'
            + f' For the unnamed first column, `id = "{ROW_NAMES}"`.'
            * (ROW_NAMES in opened.columns),
        }
        items = set(self.items)
        candidates = [name for name in others if name not in items]
        raise_if_any(
            missing_column(
                opened.file.name,
                name,
                candidates,
                remedies.get(name, "Correct its name in the study file."),
            )
            for name in dict.fromkeys(needed)
            if name not in opened.columns
        )
        return others

    def blocks(self, opened: OpenFile) -> Iterator[Rows]:
        """Yield the file's rows, without those that the study lists under `skip`."""
        for rows in opened.blocks:
            if self.source.skip:
                # An answer key's row may have no id, and a label such as KEY in a kept column.
                names = [self.source.id, *self.source.keep]
                labels = pl.DataFrame({str(i): rows.frame[name] for i, name in enumerate(names)})
                labels = opened.grid.tidy(labels)
                candidates = [labels.select(pl.coalesce(pl.all())).to_series()]
                if self.source.id == ROW_NUMBERS and self.source.keep:
                    candidates.append(labels.select(pl.coalesce(pl.exclude("0"))).to_series())
                for texts in candidates:
                    for label in texts.filter(texts.is_in(self.source.skip)).unique():
                        self.unmatched_skips.pop(label, None)
                skipped = pl.any_horizontal(texts.is_in(self.source.skip) for texts in candidates)
                rows = rows[pl.select(~skipped.fill_null(False)).to_series().arg_true()]
            if rows.frame.height:
                self.any_read = True
                yield rows

    def select(self, opened: OpenFile, rows: Rows) -> pl.DataFrame:
        """The id, form and kept columns by output name, with forms spelt as in the items file."""
        columns = {name: rows.frame[h] for name, h in self.columns.items() if h in rows.frame}
        people = opened.grid.tidy(pl.DataFrame(columns))
        self._check_row_names(opened, rows)
        if not self.form_names:
            return people
        if "form" not in people:
            return people.insert_column(1, pl.lit(self.form_names[0]).alias("form"))
        return people.with_columns(Spellings(self.form_names).respell(people["form"]))

    def usable_rows(self, people: Rows, faults: Faults) -> pl.Series | None:
        """Record rows with no id or known form. Return the other rows' numbers, or None for all."""
        columns = {"person_id": pa.Column(pl.String, pa.Check.notin(NOT_EXAMINEES))}
        if self.form_names:
            columns["form"] = pa.Column(pl.String, pa.Check.isin(self.form_names))
        _, failures = validated(people.frame.select(list(columns)), pa.DataFrameSchema(columns))
        forms = f"The forms are {listed(self.form_names)}."
        wording = {  # by column, and whether the cell is blank
            ("person_id", True): ("with no id", "Give every examinee an id; remove other rows."),
            ("person_id", False): (
                "with a total or a key in place of an examinee",
                "Remove such rows or list their ids under `skip`. For an examinee, change the id.",
            ),
            ("form", True): ("with no form", forms),
            ("form", False): ("with a form that is not in the items file", forms),
        }
        good = np.ones(people.frame.height, dtype=bool)
        for failure in failures:
            (name,) = failure.columns
            what, remedy = wording[name, failure.check is None]
            cells, heading = people.frame[name], self.columns[name]
            places = (people.origins.place(row, heading, cells[row]) for row in failure.rows)
            faults.count(len(failure.rows), "row", what, remedy, places)
            good[failure.rows.to_numpy()] = False
        return pl.Series(good).arg_true() if failures else None

    def forms_of(self, people: pl.DataFrame) -> list[str | None]:
        """The forms that these examinees took, or [None] if the study has no forms."""
        return people["form"].unique(maintain_order=True).to_list() if self.form_names else [None]

    def items_on(self, forms: Iterable[str | None]) -> list[str]:
        """The ids of the items on any of these forms, each once."""
        return list(dict.fromkeys(item for form in forms for item in self.forms.get(form, ())))

    def _check_row_names(self, opened: OpenFile, rows: Rows) -> None:
        """An unnamed first column may go unused only if it just numbers the rows."""
        if ROW_NAMES not in rows.frame or ROW_NAMES in self.headings:
            return
        both = pl.DataFrame({"name": rows.frame[ROW_NAMES], "id": rows.frame[self.source.id]})
        names, ids = opened.grid.tidy(both)
        numbering = names.str.contains(r"^\d+$") & names.is_unique()
        used = (~numbering & names.ne_missing(ids)).arg_true()
        opened.file.faults.count(
            len(used),
            "value",
            "in the unnamed first column",
            f'Name the column, or list "{ROW_NAMES}" under `keep` or `ignore`.',
            rows.places(used, ROW_NAMES),
        )


def report_unused(opened: OpenFile, columns: Sequence[str], remedy: str = "") -> None:
    """Record a fault for `columns` that the study neither reads, keeps nor ignores."""
    opened.file.faults.count(
        len(columns),
        "column",
        f"that the study does not use: {listed(map(repr, columns))}",
        f"List each under `keep` to carry it to the outputs, or under `ignore`.{remedy}",
        (opened.file.place(opened.grid.header_line, name) for name in columns),
    )


def report_repeated_ids(ids: Rows, heading: str, faults: Faults) -> None:
    """Record a fault for ids that are on several rows. `heading` names their column."""
    column = ids.frame.to_series()
    # Sorting hashes takes far less memory than a hash table of ten million ids.
    hashes = np.sort(column.hash().to_numpy())
    shared = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(shared):
        return
    suspects = ids[column.hash().is_in(pl.Series(np.unique(shared)).implode()).arg_true()]
    repeated = suspects[suspects.frame.to_series().is_duplicated().arg_true()]
    texts = repeated.frame.to_series()
    first = (texts == texts.first()).arg_true()
    faults.count(
        texts.n_unique(),
        "id",
        f"on more than one row: {listed(map(repr, texts.unique(maintain_order=True)))}",
        "Give each examinee one row. For a row per response, set `item` and `response`.",
        (repeated.origins.place(row, heading, texts[row]) for row in first),
    )
