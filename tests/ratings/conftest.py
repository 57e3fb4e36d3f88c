"""Small simulated panels on disk, and quick ways to run them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.cli.preview import check_study
from scoreband.flows.study import run_tasks
from scoreband.psychometrics.simulation.ratings import draw_ratings
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache
from scoreband.tasks.cache.store import StoredFile

FACETS = 'facets = ["task", "rater", "criterion"]'


@dataclass
class Ran:
    outcome: object
    tables: dict
    files: dict

    def __getattr__(self, name):
        return self.tables[name]

    @property
    def notes(self):
        return "\n".join(self.outcome.notes)


@dataclass
class PanelFolder:
    """Starts as 20 examinees x 2 tasks x 3 raters x 3 criteria, scored 1 to 4. None is sorted."""

    folder: Path

    def __post_init__(self):
        self.draw()

    def draw(self, persons=20, pool=3, each=3):
        """Each script goes to `each` raters of the pool."""
        random = np.random.default_rng(5)
        person, task, place, criterion = np.indices((persons, 2, each, 3)).reshape(4, -1)
        rater = random.random((persons, 2, pool)).argsort()[person, task, place]
        logit = random.normal(size=persons)[person] + random.normal(0, 0.4, pool)[rater]
        logit += 0.4 * task - 0.3 * criterion
        self.ratings = pl.DataFrame(
            {
                "person_id": [f"kid{persons - number}" for number in person],
                "task": np.array(["story", "letter"])[task],
                "rater": [f"R{number}" for number in rater],
                "criterion": np.array(["voice", "content", "spelling"])[criterion],
                "score": 1 + draw_ratings(logit, [-1.3, 0, 1.3], random),
            }
        )

    def set(self, where, column, value):
        changed = pl.when(where).then(pl.lit(value)).otherwise(column)
        self.ratings = self.ratings.with_columns(changed.alias(column))

    def write(self, more="", *, ratings="", facets=FACETS, source='file = "ratings.csv"'):
        self.ratings.write_csv(self.folder / "ratings.csv")
        text = f"[ratings]\n{source}\n{facets}\n{ratings}\n{more}"
        (self.folder / "study.toml").write_text(text, "utf-8")
        return self.folder / "study.toml"

    def run(self, *args, reports=False, **kwargs):
        """The stages as plain calls, without Prefect. Reports come without their drawings."""
        path = self.write(*args, **kwargs)
        with using_cache(self.folder / "cache"), pytest.MonkeyPatch.context() as patch:
            patch.setattr("scoreband.tasks.reports.documents.drawing.draw_svg", lambda panel: "")
            if not reports:
                patch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})
            outcome = run_tasks(load_study(path), path.parent / "runs")
            tables = {name: table.collect() for name, table in outcome.tables.items()}
            return Ran(
                outcome,
                tables,
                {n: f.read_bytes() for n, f in outcome.files.items() if isinstance(f, StoredFile)},
            )

    def check(self, *args, **kwargs):
        with using_cache(self.folder / "cache"):
            return check_study(load_study(self.write(*args, **kwargs)), self.folder / "runs")

    def refusal(self, *args, **kwargs):
        with pytest.raises(InputError) as caught:
            self.run(*args, **kwargs)
        return str(caught.value)


@pytest.fixture
def panel(tmp_path):
    return PanelFolder(tmp_path)
