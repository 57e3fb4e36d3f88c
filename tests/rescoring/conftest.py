"""Small simulated programmes, run again and again through the cache, without Prefect."""

import json
import shutil
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.cli import main as cli
from scoreband.flows.study import describe_run, run_tasks
from scoreband.schemas.study import load_study
from scoreband.schemas.tables import rules as checks
from scoreband.tasks import using_cache
from scoreband.tasks.cache.task import RunLog, logging_to
from scoreband.tasks.release.publish import publish

SCALE = """
[scale]
slope = 50
intercept = 500
lowest = 300
highest = 700
levels = { Low = 300, Middle = 470, High = 540 }
"""


class Ran:
    def __init__(self, manifest):
        self.manifest, self.id = manifest, manifest["run_id"]
        self.folder = Path(manifest["run_dir"])

    def table(self, name):
        return pl.read_parquet(self.folder / f"{name}.parquet")

    @cached_property
    def scores(self):
        return self.table("scores")

    def computed(self, *names):
        return [
            (stage["name"], stage["form"], stage["part"])
            for stage in self.manifest["stages"]
            if stage["state"] == "computed" and (stage["name"] in names or not names)
        ]

    def differing(self, other, *columns):
        """The ids in both runs with another value in any of the columns, found the plain way."""
        theirs = {row["person_id"]: row for row in other.scores.to_dicts()}
        return [
            row["person_id"]
            for row in self.scores.to_dicts()
            if row["person_id"] in theirs
            and any(row[name] != theirs[row["person_id"]][name] for name in columns)
        ]


def unchecked(frame, schema, validated=checks.validated):
    changes_it = any(own.coerce or own.default is not None for own in schema.columns.values())
    return validated(frame, schema) if schema.coerce or changes_it else (frame, [])


def run_study_file(path, out=None, year=None, reports=False):
    """Without reports, CSV copies or the checks of output schemas, which take most of the time."""
    study, log = load_study(path, year), RunLog()
    out = out or path.parent / "results"
    with using_cache(out / "cache"), pytest.MonkeyPatch.context() as patch:
        if not reports:
            patch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})
        patch.setattr("scoreband.tasks.release.publish.write_csv", lambda *_: None)
        patch.setattr(checks, "validated", unchecked)
        with logging_to(log):
            publication = run_tasks(study, out / "runs")
        provenance = describe_run(study, path, datetime.now(UTC), None, log)
        for stage, task in zip(provenance["stages"], log.tasks, strict=True):
            stage["part"] = task.labels.get("part")
        return Ran(publish(publication, out, provenance))


class Programme:
    """Multiple-choice forms with a bank. Each has c0 to c3, and eight of its own such as A4."""

    def __init__(self, folder, forms="AB", examinees=160):
        self.folder, self.forms, self.random = folder, forms, np.random.default_rng(5)
        rows = [
            (form, f"{'c' if n < 4 else form}{n}", "xyz"[n % 3], "ABCD"[n % 4], "operational")
            for form in forms
            for n in range(12)
        ]
        self.items = pl.DataFrame(rows, ["form", "item_id", "subtest", "key", "role"], orient="row")
        ids = [*self.items["item_id"].unique(maintain_order=True), "spare"]
        a, b = self.random.uniform(1, 2, len(ids)), self.random.uniform(-1.2, 1.2, len(ids))
        self.bank = pl.DataFrame({"item_id": ids, "model": "2pl", "D": 1.0, "a": a, "b": b})
        self.truth = dict(zip(ids, zip(a, b, strict=True), strict=True))
        self.keys = dict(self.items.select("item_id", "key").rows())
        self.responses = self.drawn(examinees)
        self.settings = {"responses": 'blank = "omitted"', "model": "", "items": "", "": SCALE}

    def drawn(self, count, first=0, forms=None):
        rows, forms = [], forms or self.forms
        for number in range(first, first + count):
            form, theta = forms[number % len(forms)], self.random.normal()
            school = "Tiny" if number < 3 else ("North", "South", "East")[number // 2 % 3]
            row = {"person_id": f"kid{number}", "form": form, "school": school}
            row["name"] = f"Pupil {number}"
            for item in self.items.filter(form=form)["item_id"]:
                (a, b), key = self.truth[item], self.keys[item]
                is_right = self.random.random() < 1 / (1 + np.exp(-a * (theta - b)))
                row[item] = key if is_right else self.random.choice([*"ABCD".replace(key, "")])
            rows.append(row)
        columns = ["person_id", "form", "school", "name", *self.keys]
        return pl.DataFrame(rows, dict.fromkeys(columns, pl.String))

    def append(self, count, forms=None):
        first = 1000 + self.responses.height
        self.responses = pl.concat([self.responses, self.drawn(count, first, forms)])

    def edit(self, table, subject, **values):
        """Of an item in `items` or `bank`, or of an examinee in `responses`."""
        frame = getattr(self, table)
        own = pl.col("person_id" if table == "responses" else "item_id") == subject
        edited = frame.with_columns(
            pl.when(own).then(pl.lit(value)).otherwise(name).alias(name)
            for name, value in values.items()
        )
        setattr(self, table, edited)

    def shift(self, item, by):
        self.edit("bank", item, b=self.bank.filter(item_id=item)["b"].item() + by)

    def write(self, more=""):
        for name in ("responses", "items", "bank"):
            getattr(self, name).write_csv(self.folder / f"{name}.csv")
        text = (
            '[responses]\nfile = "responses.csv"\nform = "form"\nkeep = ["school", "name"]\n'
            "{responses}\n"
            '[items]\nfile = "items.csv"\n{items}\n'
            '[model]\nbank = "bank.csv"\ndrift = false\n{model}\n'
        ).format(**self.settings)
        (self.folder / "study.toml").write_text(text + self.settings[""] + more, "utf-8")
        return self.folder / "study.toml"

    def run(self, more="", **options):
        return run_study_file(self.write(more), **options)

    def with_batteries(self):
        battery = pl.when(pl.col("item_id").str.slice(1).cast(int) % 2 == 0).then(pl.lit("even"))
        self.items = self.items.with_columns(battery=battery.otherwise(pl.lit("odd")))


class Writing:
    """Sixty examinees, each marked on two tasks and two criteria by two of four raters."""

    def __init__(self, folder):
        self.folder, random, rows = folder, np.random.default_rng(3), []
        for number in range(60):
            theta = random.normal()
            for task in ("story", "letter"):
                for rater in random.choice(4, 2, replace=False):
                    for criterion in ("ideas", "style"):
                        mean = 3 + theta - 0.2 * rater + random.normal(0, 0.7)
                        score = int(np.clip(round(mean), 1, 5))
                        rows.append((f"kid{number}", task, f"R{rater}", criterion, score))
        columns = ["person_id", "task", "rater", "criterion", "score"]
        self.ratings = pl.DataFrame(rows, columns, orient="row")

    def run(self, more="", **options):
        self.ratings.write_csv(self.folder / "ratings.csv")
        text = '[ratings]\nfile = "ratings.csv"\nfacets = ["task", "rater", "criterion"]\n'
        (self.folder / "study.toml").write_text(text + more, "utf-8")
        return run_study_file(self.folder / "study.toml", **options)


@pytest.fixture(autouse=True)
def quick_flag_cuts(monkeypatch):
    """Their simulation takes longer than all else in a run this small."""
    from scoreband.psychometrics.irt.person_fit import FlagCuts

    cuts = FlagCuts(subtest_p=0.02, lz_star=-2.0)
    monkeypatch.setattr("scoreband.tasks.sems.items.flag_cuts", lambda *_, **__: cuts)


@pytest.fixture
def programme(tmp_path):
    return Programme(tmp_path)


@pytest.fixture
def make_programme(tmp_path_factory):
    return lambda **options: Programme(tmp_path_factory.mktemp("programme"), **options)


@pytest.fixture
def writing(tmp_path):
    return Writing(tmp_path)


@pytest.fixture
def run_file():
    return run_study_file


@pytest.fixture
def command(capsys):
    """Runs scoreband, and returns its exit status and all that it printed."""

    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture
def diff(command, tmp_path_factory):
    """`diff --json` on copies of two runs' folders, far from their cache and inputs."""

    def run(old, new):
        away = tmp_path_factory.mktemp("copies")
        copies = [shutil.copytree(r.folder, away / n) for n, r in (("old", old), ("new", new))]
        status, text = command("diff", *copies, "--json")
        assert status == 0, text
        return json.loads(text)

    return run
