"""Small simulated studies with awkward examinees, and ways to read the reports that they make."""

import html
import io
import re
import shutil
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader
from scoreband.flows.study import run_tasks
from scoreband.psychometrics import Items
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache
from scoreband.tasks.cache.store import StoredFile
from scoreband.tasks.cache.task import RunLog, logging_to

SCALE = """[scale]
slope = 16
intercept = 100
lowest = 50
highest = 160
levels = { Developing = 50, Proficient = 100, Advanced = 124 }
"""
LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle cx="4" cy="4" r="4"/></svg>'
)
NAMES = [
    "Perfect Penny",
    "Blank Billy",
    "Uneven Una",
    "Zero Zed",
    "María de los Ángeles Guadalupe Fernández-Villaseñor y Montenegro de la Santísima Trinidad",
    "=1+1",
    "<b>bold</b><script>alert(1)</script>",
    "#[ *x* $ {name} \\",
    "Nguyễn Thị Ánh Иванова",
    "محمد عبد الله",
    "W" * 120,
    "https://example.org",
]


@dataclass
class Reports:
    outcome: object
    paths: dict
    tables: dict
    states: list

    def source(self, name="report.html"):
        return self.paths[name].read_text("utf-8")

    def text(self, name="report.html"):
        return plain(re.sub(r"<style>.*?</style>", "", self.source(name), flags=re.DOTALL))

    def table(self, title):
        """The rows of the first table with this in its caption, headings first."""
        found = re.search(rf"{re.escape(title)}.*?<table>(.*?)</table>", self.source(), re.DOTALL)
        rows = re.findall(r"<tr>(.*?)</tr>", found[1])
        return [[plain(c) for c in re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row)] for row in rows]

    def pages(self, name):
        reader = PdfReader(io.BytesIO(self.paths[name].read_bytes()))
        return [" ".join(page.extract_text().split()) for page in reader.pages]


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@dataclass
class Study:
    """Scored from a bank. The first examinees are those of NAMES."""

    folder: object
    examinees: int = 60
    subtests: int = 3
    length: int = 10  # of a subtest
    batteries: tuple = ()
    scale: str = SCALE
    model: str = 'bank = "bank.csv"'
    responses_settings: str = ""
    items: pl.DataFrame = field(init=False)

    def __post_init__(self):
        random, size = np.random.default_rng(7), max(self.subtests, 1) * self.length
        self.ids = [f"q{number}" for number in range(size)]
        a, b = random.uniform(0.9, 1.8, size), random.uniform(-1.5, 1.5, size)
        x = Items.from_abc(a, b).draw(random.normal(size=max(self.examinees, 12)), random)
        x[0], x[2], x[3] = 1, np.arange(size) < size // 2, 0
        x[2, : self.length], x[2, -self.length :] = 1, 0
        cells = x.astype(str).astype(object)
        cells[1] = None
        people = range(len(x))
        who = {
            "person_id": [f"kid-{n:04}" for n in people],
            "name": [NAMES[n] if n < len(NAMES) else f"Pupil Number{n}" for n in people],
            "school": ["North" if n < 30 else "South" if n < 56 else "../West" for n in people],
            "diagnosis": "PRIVATE",
        }
        answers = dict(zip(self.ids, cells.T.tolist(), strict=True))
        self.responses = pl.DataFrame(who | answers).head(self.examinees)
        self.bank = pl.DataFrame({"item_id": self.ids, "D": 1.0, "a": a, "b": b})
        part = np.arange(size) // self.length
        self.items = pl.DataFrame({"item_id": self.ids})
        if self.subtests:
            self.items = self.items.with_columns(subtest=pl.Series([f"Part {p + 1}" for p in part]))
        if self.batteries:
            names = [self.batteries[p * len(self.batteries) // self.subtests] for p in part]
            self.items = self.items.with_columns(battery=pl.Series(names))

    def write(self, report="", more=""):
        for name in ("responses", "items", "bank"):
            getattr(self, name).write_csv(self.folder / f"{name}.csv")
        (self.folder / "logo.svg").write_text(LOGO)
        (self.folder / "study.toml").write_text(
            '[responses]\nfile = "responses.csv"\nblank = "omitted"\n'
            f'keep = ["name", "school", "diagnosis"]\n{self.responses_settings}\n'
            f'[items]\nfile = "items.csv"\n[model]\n{self.model}\n{self.scale}\n{more}\n'
            f"[report]\n{report}\n",
            "utf-8",
        )
        return self.folder / "study.toml"

    def run(self, report="", more=""):
        study, log = load_study(self.write(report, more)), RunLog()
        with using_cache(self.folder / "cache"), logging_to(log):
            outcome = run_tasks(study, self.folder / "runs")
        paths = {n: file.path for n, file in outcome.files.items() if isinstance(file, StoredFile)}
        tables = {name: table.collect() for name, table in outcome.tables.items()}
        return Reports(outcome, paths, tables, [(task.name, task.state) for task in log.tasks])


@pytest.fixture
def study(tmp_path):
    return lambda **settings: Study(tmp_path, **settings)


@pytest.fixture
def cache(tmp_path):
    with using_cache(tmp_path / "cache") as folder:
        yield folder


@pytest.fixture(scope="session")
def names():
    return NAMES


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """Every report, with ten subtests, a logo and markup wherever a user can put text."""
    study = Study(tmp_path_factory.mktemp("awkward"), subtests=10, length=5)
    renamed = {"Part 5": "<i>$x^$ Reading for information and understanding across long texts</i>"}
    study.items = study.items.with_columns(pl.col("subtest").replace(renamed))
    return study.run(
        'group_by = ["school"]\nstudents = true\nroster = "by_group"\nlogo = "logo.svg"\n'
        'title = "Spring <u>tests</u> #2"'
    )


@pytest.fixture(scope="session")
def batteries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batteries")
    study = Study(folder, subtests=6, batteries=("Verbal", "Quantitative", "Nonverbal"))
    return study.run("students = true", "[norms]\nlocal = true")


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
