"""A small study with tasks of its own, for testing the machinery apart from the psychometrics."""

import time
import tomllib
from importlib import import_module
from pathlib import Path

import polars as pl
from scoreband.schemas.errors import InputError, Place, Problem
from scoreband.schemas.study.shared import BaseStudy
from scoreband.tasks.cache.store import count_rows, store, store_bytes
from scoreband.tasks.cache.task import cached_task, unmapped
from scoreband.tasks.release.publish import Publication


class Study(BaseStudy):
    name: str = "toy"
    kind: str = "items"
    file: Path
    factor: float = 2.0
    parts: int = 2
    fault: str = ""


def load_study(path, year=None):
    settings = tomllib.loads(path.read_text("utf-8"))
    return Study(**settings, file=path.parent / "people.csv")


@cached_task("validate")
def validate(file: Path) -> pl.LazyFrame:
    people = pl.read_csv(file, infer_schema=False)
    for person, x in people.rows():
        if not x.isdigit():
            place = Place(column="x", value=f"{person}: {x}")
            raise InputError(Problem(file.name, "not a number.", "Correct it.", (place,)))
    return store(people.with_columns(pl.col("x").cast(pl.Float64)))


@cached_task("score")
def score(
    people: pl.LazyFrame, form: str, factor: float, part: int, parts: int, fault: str
) -> pl.LazyFrame:
    rows = people.collect()
    if fault == "bug":
        rows["person_id"].cast(pl.Int64)
    if fault == "panic":
        raise pl.exceptions.PanicException(rows["person_id"][0])
    mine = pl.int_range(pl.len()) * parts // pl.len() == part
    return store(rows.filter(mine).with_columns(theta=pl.col("x") * factor))


@cached_task("report")
def report(scores: list[pl.LazyFrame]) -> dict[str, pl.LazyFrame]:
    while Path("pause").exists():
        Path("paused").touch()
        time.sleep(0.02)
    table = store(pl.concat([part.collect() for part in scores]))
    return {"scores": table, "page": store_bytes(b"<p>done</p>", ".html")}


def run_tasks(study, runs):
    print("a stray print")
    people = validate(study.file)
    first = people.collect()["person_id"][0]
    if study.fault == "bug between stages":
        raise KeyError(first)
    parts = range(study.parts)
    made = report(
        score.map(unmapped(people), "{A}", study.factor, parts, study.parts, study.fault).result()
    )
    return Publication(
        tables={"scores": made["scores"]},
        files={"pages/report.html": made["page"]},
        holds=[f"[bold]{first}[/bold] did not converge"] if study.fault == "hold" else [],
        notes=[f"[/red] {first}"],
        summary=[f"{count_rows(people)} examinees"],
        manifest={"calibration": {"loglik": -1.5, "converged": True}},
    )


def check_study(study, runs):
    return [f"{count_rows(validate(study.file))} examinees"]


def install(setattr=setattr):
    """Put the toy study in the place of the real ones."""
    for module in ("schemas.study", "flows.runner", "flows.study"):
        setattr(import_module(f"scoreband.{module}"), "load_study", load_study)
    setattr(import_module("scoreband.flows.study"), "run_tasks", run_tasks)
    setattr(import_module("scoreband.cli.preview"), "check_study", check_study)
