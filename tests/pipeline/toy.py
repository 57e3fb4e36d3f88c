"""A small study with stages of its own, for testing the machinery apart from the psychometrics."""

import time
import tomllib
from pathlib import Path

import polars as pl
from scoreband.schemas.errors import InputError, Place, Problem
from scoreband.schemas.study.shared import Operated
from scoreband.tasks.cache import Stored, gather, stage, store, store_bytes
from scoreband.tasks.release.result import Outcome


class Study(Operated):
    name: str = "toy"
    kind: str = "items"
    file: Path
    factor: float = 2.0
    parts: int = 2
    fault: str = ""


def load_study(path, year=None):
    settings = tomllib.loads(path.read_text("utf-8"))
    return Study(**settings, file=path.parent / "people.csv")


@stage("validate")
def validate(file: Path) -> Stored:
    people = pl.read_csv(file, infer_schema=False)
    for person, x in people.rows():
        if not x.isdigit():
            place = Place(column="x", value=f"{person}: {x}")
            raise InputError(Problem(file.name, "not a number.", "Correct it.", (place,)))
    return store(people.with_columns(pl.col("x").cast(pl.Float64)))


@stage("score")
def score(people: Stored, factor: float, part: int, parts: int, fault: str) -> Stored:
    rows = people.read()
    if fault == "bug":
        rows["person_id"].cast(pl.Int64)
    if fault == "panic":
        raise pl.exceptions.PanicException(rows["person_id"][0])
    mine = pl.int_range(pl.len()) * parts // pl.len() == part
    return store(rows.filter(mine).with_columns(theta=pl.col("x") * factor))


@stage("report")
def report(scores: list[Stored]) -> dict[str, Stored]:
    while Path("pause").exists():
        Path("paused").touch()
        time.sleep(0.02)
    table = store(pl.concat([part.read() for part in scores]))
    return {"scores": table, "page": store_bytes(b"<p>done</p>", ".html")}


def stages(study):
    print("a stray print")
    people = validate(study.file)
    first = people.read()["person_id"][0]
    if study.fault == "bug between stages":
        raise KeyError(first)
    made = report(
        gather(
            score.labelled(form="{A}", part=part).submit(
                people, study.factor, part, study.parts, study.fault
            )
            for part in range(study.parts)
        )
    )
    return Outcome(
        tables={"scores": made["scores"]},
        files={"pages/report.html": made["page"]},
        holds=[f"[bold]{first}[/bold] did not converge"] if study.fault == "hold" else [],
        notes=[f"[/red] {first}"],
        summary=[f"{people.rows} examinees"],
        manifest={"calibration": {"loglik": -1.5, "converged": True}},
    )


def check(study, runs):
    return [f"{validate(study.file).rows} examinees"]
