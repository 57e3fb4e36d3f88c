"""Reading a run: a published one from its folder alone, or the one under way."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from ...schemas.errors import InputError, Problem, listed
from ...schemas.study import Study
from ...schemas.study.shared import ReportSettings, ScaleSettings
from ..cache.keys import code_hash
from ..cache.store import StoredFile, hash_of
from ..files.disk import file_sha256
from ..validation.forms import Form, Item, Marks

FORMAT_VERSION = 1

PEOPLE = "record/people"
RATINGS = "record/ratings"
NORMS = "record/norms"
_DATA = (PEOPLE, RATINGS, "record/marks/", "record/item_map")
_RESULTS = ("scores", "battery_scores")

ITEM_MAP, BANK, PRIORS = "record/item_map", "record/bank", "record/priors"
ITEM_MAP_COLUMNS = {
    **dict.fromkeys(("form", "marks", "item_id"), pl.String),
    "column": pl.Int64,
    **dict.fromkeys(("subtest", "battery", "role", "model"), pl.String),
    **dict.fromkeys(("min_score", "max_score"), pl.Int64),
    **dict.fromkeys(("key", "options"), pl.List(pl.String)),
    "reverse": pl.Boolean,
}

MODEL, FITTED = "record/model.json", "record/fitted"

Output = pl.DataFrame | pl.LazyFrame | StoredFile
"""What a run writes to one file of its folder."""


@dataclass(frozen=True)
class Run:
    """A published run, or the run under way: its settings and its tables.

    A table is named by its path in the run's folder without `.parquet`, and a JSON file by its
    whole path. Reading a published file that is missing or altered raises InputError.
    """

    name: str
    kind: str
    year: int | None
    settings: dict[str, Any]  # files by their names alone, so that a study can move
    code: str
    tables: dict[str, str]  # the SHA-256 of each
    id: str | None = None
    folder: str | None = None  # None for the run under way, which has `files` instead
    files: dict[str, Output] = field(default_factory=dict, compare=False)

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Open a published run from its folder or manifest. Raises InputError if it is none."""
        folder = folder.parent if folder.name == "manifest.json" else folder
        try:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            if manifest["format_version"] != FORMAT_VERSION:
                raise ValueError("another format")
            run = cls(
                name=manifest["name"],
                kind=manifest["kind"],
                year=manifest.get("year"),
                settings=_strip_folders(manifest["settings"]),
                code=manifest["hashes"]["code"],
                tables=_index_tables(manifest["outputs"]),
                id=manifest["run_id"],
                folder=str(folder.absolute()),
            )
            run.tables[PEOPLE]  # raises KeyError if the run recorded no examinees
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(_explain_not_a_run(folder)) from None
        return run

    @classmethod
    def under_way(cls, study: Study, outputs: Mapping[str, Output]) -> Self:
        """The run being made, with its `outputs` so far by their paths in its folder."""
        hashes = {
            name: output.sha256 if isinstance(output, StoredFile) else hash_of(output)
            for name, output in outputs.items()
        }
        return cls(
            name=study.name,
            kind=study.kind,
            year=study.year,
            settings=_strip_folders(study.model_dump(mode="json", exclude={"schedule"})),
            code=code_hash(),
            tables=_index_tables(hashes),
            files={name.removesuffix(".parquet"): output for name, output in outputs.items()},
        )

    @property
    def released(self) -> bool:
        """Whether the run has scores, which a held run does not."""
        return "scores" in self.tables

    @property
    def results(self) -> list[str | None]:
        """The hashes of the score tables, equal for two runs with the same results."""
        return [self.tables.get(name) for name in _RESULTS]

    @property
    def data(self) -> dict[str, str]:
        """The hashes of the examinees and responses, equal for two runs that read the same."""
        return {name: sha256 for name, sha256 in self.tables.items() if name.startswith(_DATA)}

    def responses_only(self) -> Self:
        """The run with its examinees and responses, and without its settings and other tables."""
        files = {name: file for name, file in self.files.items() if name in self.data}
        return replace(self, settings={}, tables=self.data, files=files)

    @property
    def scale(self) -> ScaleSettings | None:
        """The run's [scale], if it had one."""
        stated = self.settings.get("scale")
        return ScaleSettings.model_validate(stated) if stated else None

    @property
    def report(self) -> ReportSettings:
        """The run's [report]. It is not validated, since its logo and fonts may be gone."""
        return ReportSettings.model_construct(**self.settings["report"])

    @property
    def mixtures(self) -> dict[str | None, dict[str, float]]:
        """By battery, the estimates behind a calibrated band."""
        files = [self.read_json(name) for name in self.tables if name.endswith(".mixture.json")]
        return {
            mixture["battery"]: mixture["values"] for file in files for mixture in file["mixtures"]
        }

    def scan(self, table: str) -> pl.LazyFrame:
        """One of its tables, lazily."""
        if isinstance(frame := self.files.get(table), pl.DataFrame | pl.LazyFrame):
            return frame.lazy()
        return pl.scan_parquet(
            self._verify_path(table, ".parquet"), glob=False, hive_partitioning=False
        )

    def read_json(self, name: str) -> Any:
        """The contents of one of its JSON files."""
        if isinstance(file := self.files.get(name), StoredFile):
            return file.read_json()
        return json.loads(self._verify_path(name, "").read_bytes())

    def _verify_path(self, name: str, suffix: str) -> Path:
        """The path of a published file. Raises InputError unless it has the manifest's hash."""
        assert self.folder is not None, f"the run under way has no {name}"
        path = Path(self.folder, name + suffix)
        try:
            fault = None if file_sha256(path) == self.tables[name] else "is not as the run wrote it"
        except OSError as error:
            fault = f"cannot be read: {error.strerror}"
        if fault:
            raise InputError(Problem(str(path), fault, "Restore the run's folder from a copy."))
        return path

    def read(self, table: str) -> pl.DataFrame:
        """One of its tables, in memory."""
        return self.scan(table).collect()

    def read_if_any(self, table: str) -> pl.DataFrame | None:
        """One of its tables, or None if it has no such table."""
        return self.read(table) if table in self.tables else None


def list_released_runs(runs: Path) -> Iterator[Run]:
    """The released runs in the folder `runs`, latest first. Anything else is passed over."""
    for folder in sorted(runs.glob("*"), reverse=True):
        try:
            run = Run.at(folder)
        except InputError:
            continue
        if run.released:
            yield run


def select_present(table: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """Those of the columns that the table has. By position, as a name can look like a pattern."""
    position = {name: index for index, name in enumerate(table.collect_schema())}
    return table.select(pl.nth([position[n] for n in dict.fromkeys(names) if n in position]))


def _index_tables(hashes: Mapping[str, str]) -> dict[str, str]:
    return {
        name.removesuffix(".parquet"): sha256
        for name, sha256 in sorted(hashes.items())
        if name.endswith((".parquet", ".json"))
    }


def _strip_folders(value: Any, key: str = "") -> Any:
    """Settings with each absolute path cut down to its file name."""
    if isinstance(value, dict):
        return {name: _strip_folders(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [_strip_folders(member, key) for member in value]
    is_path = isinstance(value, str) and Path(value).is_absolute() and key not in ("reason", "name")
    return Path(value).name or value if is_path else value


def _explain_not_a_run(folder: Path) -> Problem:
    manifests = [*folder.glob("*/manifest.json"), *folder.glob("runs/*/manifest.json")]
    inside = sorted((manifest.parent for manifest in manifests), reverse=True)
    remedy = "Give a folder such as results/runs/20270614T091502.113207Z."
    if inside:
        remedy = f"Give one of the runs in it, the latest first: {listed(inside, 3)}."
    if not folder.exists():
        return Problem(str(folder), "there is no such folder", remedy)
    what = "is not a run's folder, with a manifest.json of scoreband's"
    return Problem(str(folder), what, remedy)


@dataclass(frozen=True)
class RecordedForm(Form):
    """A form as a run's folder records it."""

    chunks: tuple[str, ...]  # the tables of its marks, whose rows are its examinees in order

    def marks(self, run: Run) -> Marks:
        """Read the form's marks from `run`, as items x examinees."""
        return pl.concat(map(run.read, self.chunks)).to_numpy(order="fortran").T


def read_forms(run: Run) -> dict[str | None, RecordedForm]:
    """The forms of an item test's run, by name."""
    forms = {}
    item_map = run.read(ITEM_MAP).rename({"item_id": "id"})
    for (name, folder), rows in item_map.group_by("form", "marks", maintain_order=True):
        items = tuple(
            Item(
                **{
                    field.name: _freeze_list(row[field.name])
                    for field in fields(Item)
                    if field.name in row
                }
            )
            for row in rows.to_dicts()
        )
        chunks = tuple(table for table in run.tables if table.startswith(f"{folder}/"))
        forms[name] = RecordedForm(name=name, items=items, chunks=chunks)
    return forms


def _freeze_list(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def is_on_form(form: str | None, people: pl.DataFrame) -> pl.Series:
    """Whether each examinee took the form. A test without forms has one, named None."""
    return pl.repeat(True, people.height, eager=True) if form is None else people["form"] == form
