"""Publishing DIR/runs/<run id>/, whole or not at all."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

import polars as pl
from filelock import FileLock, Timeout
from pydantic_core import to_json

from ..cache.store import StoredFile, file_of
from ..files.disk import PRIVATE_FILE, file_sha256, private_folder, writing_to
from ..spreadsheet import write_csv
from .runs import FORMAT_VERSION, Output

RUN_ID_MARK = b"00000000T000000.000000Z"  # as long as an id, so that a PDF's offsets stay true
DRAFT = ".publishing"
WRITERS = 3  # much of their time is spent waiting for the disk


def stamp_pdf(pdf: bytes, run_id: str) -> bytes:
    """Put the run's id in place of RUN_ID_MARK. Raises ValueError if their lengths differ."""
    if len(run_id) != len(RUN_ID_MARK):
        raise ValueError("A run's id must be as long as its mark.")
    return pdf.replace(b"(%b) Tj" % RUN_ID_MARK, b"(%b) Tj" % run_id.encode("ascii"))


@dataclass(frozen=True)
class Publication:
    """What goes into a run's folder. Its text may name items and raters: Prefect never sees it."""

    tables: dict[str, pl.LazyFrame] = field(default_factory=dict)  # NAME.parquet and NAME.csv
    files: dict[str, Output] = field(default_factory=dict)  # by path; a PDF gets the run's id
    holds: list[str] = field(default_factory=list)  # reasons not to release the scores
    notes: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)  # short lines for the terminal
    manifest: dict[str, Any] = field(default_factory=dict)  # further entries for manifest.json

    @property
    def status(self) -> Literal["released", "held"]:
        """A run with any hold is held."""
        return "held" if self.holds else "released"


def publish(outcome: Publication, out: Path, provenance: dict[str, Any]) -> dict[str, Any]:
    """Write a new run folder under `out` from the cached outputs, and return its manifest."""
    draft = out / DRAFT
    # One run publishes at a time, so ids sort in order and any draft found is a dead run's.
    with writing_to(out), FileLock(private_folder(out / "cache") / "lock", mode=PRIVATE_FILE):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
            outputs = _write_outputs(outcome, private_folder(draft), run_id)
            run_dir = private_folder(out / "runs") / run_id
            manifest = {
                "format_version": FORMAT_VERSION,
                "run_id": run_dir.name,
                "run_dir": str(run_dir),
                "status": outcome.status,
                "finished": datetime.now(UTC),
                "holds": outcome.holds,
                "notes": outcome.notes,
                "summary": outcome.summary,
                **provenance,
                "outputs": outputs,
            }
            if clash := manifest.keys() & outcome.manifest.keys():
                raise ValueError(f"The manifest already has {sorted(clash)}.")
            text = to_json(manifest | outcome.manifest, indent=2, inf_nan_mode="null")
            manifest_file = _create_file(draft, "manifest.json")
            manifest_file.write_bytes(text + b"\n")
            _flush(manifest_file)
            draft.rename(run_dir)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return json.loads(text)


def remove_dead_draft(out: Path) -> None:
    """Delete the draft of a run that was killed while publishing, unless one is publishing."""
    with suppress(Timeout), FileLock(out / "cache" / "lock", mode=PRIVATE_FILE, blocking=False):
        shutil.rmtree(out / DRAFT, ignore_errors=True)


def _write_outputs(publication: Publication, folder: Path, run_id: str) -> dict[str, str]:
    """Write every file, and return the hashes of all but the CSV copies of the tables."""
    parquet = [(f"{name}.parquet", table) for name, table in publication.tables.items()]
    copies = [
        (name, output if isinstance(output, StoredFile) else file_of(output))
        for name, output in [*parquet, *publication.files.items()]
    ]
    writes = [partial(_copy, stored, _create_file(folder, name), run_id) for name, stored in copies]
    writes += [
        partial(_write_csv_copy, table, _create_file(folder, f"{name}.csv"))
        for name, table in publication.tables.items()
    ]
    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(lambda write: write(), writes))
    return {
        name: file_sha256(folder / name) if stored.suffix == ".pdf" else stored.sha256
        for name, stored in sorted(dict(copies).items())
    }


def _copy(stored: StoredFile, path: Path, run_id: str) -> None:
    stored.require_intact()
    if stored.suffix == ".pdf":
        path.write_bytes(stamp_pdf(stored.read_bytes(), run_id))
    else:
        shutil.copyfile(stored.path, path)
    _flush(path)


def _write_csv_copy(table: pl.LazyFrame, path: Path) -> None:
    write_csv(table, path)
    _flush(path)


def _create_file(folder: Path, name: str) -> Path:
    """An empty private file. Names can come from users' data, so none may leave the folder."""
    relative = Path(name)
    if relative.anchor or ".." in relative.parts:
        raise ValueError(f"{name!r} is not a path within the run's folder.")
    for parent in reversed(relative.parents):
        private_folder(folder / parent)
    if (folder / relative).exists():
        raise ValueError(f"Two outputs are named {name!r}.")
    (folder / relative).touch(PRIVATE_FILE)
    return folder / relative


def _flush(path: Path) -> None:
    """Sync the file to disk, so that a power cut after the rename cannot leave it empty."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
