"""Small simulated studies on disk, and quick ways to run them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.flows.study import run_tasks
from scoreband.psychometrics import Items
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache


@dataclass
class Ran:
    outcome: object
    tables: dict

    def __getattr__(self, name):
        return self.tables[name]


@dataclass
class StudyFolder:
    """Starts as 600 examinees on 12 right/wrong items in three subtests."""

    folder: Path

    def __post_init__(self):
        random = np.random.default_rng(11)
        self.ids = [f"q{number}" for number in range(1, 13)]
        self.truth = Items.from_abc(random.uniform(0.9, 1.8, 12), np.linspace(-1.5, 1.2, 12))
        self.x = self.truth.draw(random.normal(size=600), random)
        self.items = pl.DataFrame({"item_id": self.ids, "subtest": np.repeat(list("cab"), 4)})
        self.responses = self.frame(self.x)
        self.bank = pl.DataFrame(
            {"item_id": self.ids, "D": 1.0, "a": self.truth.slope, "b": self.truth.difficulties[0]}
        )

    def frame(self, x, ids=None):
        """Responses as text, with examinees kid0, kid1..."""
        cells = pl.DataFrame(np.asarray(x), schema=ids or self.ids, orient="row").cast(pl.String)
        return cells.insert_column(0, pl.Series("person_id", [f"kid{n}" for n in range(len(x))]))

    def set(self, row, column, value):
        self.responses[row, column] = value

    def item_column(self, name, default=None, **values):
        column = [values.get(item, default) for item in self.items["item_id"]]
        self.items = self.items.with_columns(pl.Series(name, column))

    def write(self, more="", *, responses="", items="", model="", bank=False):
        for name in ("responses", "items", "bank"):
            getattr(self, name).write_csv(self.folder / f"{name}.csv")
        text = (
            f'[responses]\nfile = "responses.csv"\n{responses}\n'
            f'[items]\nfile = "items.csv"\n{items}\n'
            f"[model]\n{model}\n" + 'bank = "bank.csv"\n' * bank + more
        )
        (self.folder / "study.toml").write_text(text, "utf-8")
        return self.folder / "study.toml"

    def run(self, *args, **kwargs):
        """The stages as plain calls, without Prefect and without drawing the reports."""
        path = self.write(*args, **kwargs)
        with using_cache(self.folder / "cache"), pytest.MonkeyPatch.context() as patch:
            patch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})
            outcome = run_tasks(load_study(path), path.parent / "runs")
            return Ran(outcome, {name: table.collect() for name, table in outcome.tables.items()})

    def refusal(self, *args, **kwargs):
        with pytest.raises(InputError) as caught:
            self.run(*args, **kwargs)
        return str(caught.value)


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path)
