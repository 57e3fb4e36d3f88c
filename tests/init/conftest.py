"""Simulated files as programmes have them, and the way from one to its raw scores."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.cli.main import main
from scoreband.flows.item_test import validate_test
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache
from scoreband.tasks.validation.forms import read_marks
from scoreband.tasks.validation.ratings import validate_ratings

PEOPLE, ITEMS = 300, 12


@dataclass
class Folder:
    path: Path
    capsys: object

    def __post_init__(self):
        self.random = np.random.default_rng(5)
        self.theta = self.random.normal(size=(PEOPLE, 1))
        self.x = self.scores(1)
        self.names = [f"Q{number}" for number in range(1, ITEMS + 1)]
        self.ids = pl.Series("Student ID", [f"{number:05}" for number in range(1, PEOPLE + 1)])
        self.study = self.path / "study.toml"

    def scores(self, points):
        latent = 1.4 * self.theta + self.random.logistic(size=(PEOPLE, ITEMS))
        return np.digitize(latent, np.linspace(-2.5, 2.5, points + 2)[1:-1])

    def options(self, labels, keys):
        """What examinees with the scores `x` marked."""
        wrong = (np.array(keys) + self.random.integers(1, len(labels), self.x.shape)) % len(labels)
        return np.array(list(labels))[np.where(self.x, keys, wrong)]

    def wide(self, cells, **details):
        items = pl.DataFrame(np.asarray(cells).astype(str), schema=self.names, orient="row")
        return pl.DataFrame([self.ids, *(pl.Series(k, v) for k, v in details.items())]).hstack(
            items.select(pl.all().replace("", None))
        )

    def command(self, *words):
        status = main([str(word) for word in words])
        out, err = self.capsys.readouterr()
        return status, " ".join((out + err).split())

    def init(self, data, *options, name="data.csv"):
        """The study's settings. What was printed is in `said`."""
        file = self.path / name
        if isinstance(data, str):
            file.write_text(data, "utf-8")
        elif data is not None:
            data.write_csv(file)
        status, self.said = self.command("init", file, *options)
        assert status == 0, self.said
        return tomllib.loads(self.study.read_text("utf-8"))

    def check(self):
        return self.command("check", self.study)

    def stops_for(self, text):
        """Whether init asked about this, the study says TO DO, and `check` refuses it."""
        asked = self.said.partition("To do:")[2]
        return text in asked and "TO DO" in self.study.read_text("utf-8") and self.check()[0] == 2

    def edit(self, pattern, new=""):
        self.study.write_text(re.sub(pattern, new, self.study.read_text("utf-8")), "utf-8")

    def ratings(self):
        study = load_study(self.study)
        with using_cache(self.path / "cache"):
            return validate_ratings(study.ratings).panel.ratings.collect()

    def raw_scores(self):
        """Form by form, without the time that calibrating takes."""
        study = load_study(self.study)
        with using_cache(self.path / "cache"):
            plan, cohort = validate_test(study)
            return [
                int(total) + sitting.booklet.lowest_raw_score
                for sitting in cohort.by_battery(plan, study.missing)[0]
                for marks in map(read_marks, sitting.chunks)
                for total in sitting.booklet.scored(marks, "scoring").codes.clip(0).sum(axis=1)
            ]


@pytest.fixture
def folder(tmp_path, capsys):
    return Folder(tmp_path, capsys)
