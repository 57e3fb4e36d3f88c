"""Sound simulated sittings for the release gate, as tables that a mistake can edit.

They are untidier than the model: schools differ in ability and in what they taught, wrong options
differ in appeal, banks and anchors are estimates, and raters have their own view of each script.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from scoreband.psychometrics import Items
from scoreband.psychometrics.simulation.ratings import draw_ratings

OPTIONS = np.array(list("ABCD"))
ITEMS, ANCHORS = 40, 16
CRITERIA = {"ideas": -0.6, "order": -0.1, "style": 0.1, "spelling": 0.6}
THRESHOLDS = [-2.7, -0.9, 0.9, 2.7]
SCALE = "[scale]\nslope = 16\nintercept = 100\nlevels = { B = 84, C = 100, D = 116 }\n"


@dataclass
class Sitting:
    """`unit` has the rows that a mistake in one school, file or batch strikes."""

    random: np.random.Generator
    size: int
    part: int  # examinees in that unit
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)  # further lines, by table

    def __post_init__(self) -> None:
        self.school = np.arange(self.size) // self.part
        first = self.part * self.random.integers(self.size // self.part)
        self.unit = np.arange(first, first + self.part)
        self.theta = self.random.normal(0, 0.4, self.size)[self.school]
        self.theta += self.random.normal(0, 0.92, self.size)
        self.people = pl.DataFrame(
            {"person_id": [f"p{n}" for n in range(self.size)], "school": self.school}
        )

    def split(self, name: str, table: pl.DataFrame) -> str:
        """Writes the unit's rows as a file of their own if `settings` asks. Returns `file`."""
        if "files" not in self.settings:
            self.tables[name] = table
            return f'file = "{name}.csv"'
        own = pl.col("person_id").is_in(self.people["person_id"][self.unit].implode())
        self.tables |= {name: table.filter(~own), "late": table.filter(own)}
        return f'file = ["{name}.csv", "late.csv"]'

    def save(self, folder: Path, sections: dict[str, str]) -> Path:
        for name, table in self.tables.items():
            table.write_csv(folder / f"{name}.csv")
        groups = 'group_by = ["school"]' if "schools" in self.settings else ""
        text = "".join(
            f"[{name}]\n{lines}\n{self.settings.get(name, '')}\n"
            for name, lines in (sections | {"report": groups}).items()
        )
        (folder / "study.toml").write_text(text + SCALE, "utf-8")
        return folder / "study.toml"


@dataclass
class ItemTest(Sitting):
    """`design` is fixed (all banked), linked (anchors and new items) or fresh (no bank)."""

    design: str = "fixed"
    keyed: bool = True
    guessing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        random, forms = self.random, 2 if self.design == "linked" and self.size > 30 else 1
        pool = ITEMS + (forms - 1) * (ITEMS - ANCHORS)
        self.a, self.b = random.lognormal(0.15, 0.3, pool), random.normal(-0.2, 0.9, pool)
        own = np.arange(ANCHORS, pool).reshape(forms, -1)
        self.layout = np.array([random.permutation([*range(ANCHORS), *rest]) for rest in own])
        self.layout = np.sort(self.layout) if forms == 1 else self.layout
        self.ids = np.array([f"q{number + 1}" for number in range(pool)])
        self.form, self.key = np.arange(self.size) % forms, random.integers(4, size=pool)
        self.keys = self.key[self.layout]  # forms x places, as the items file has them
        self.taught = random.normal(0, 0.25, (self.school[-1] + 1, pool))
        self.appeal = random.dirichlet([3, 3, 3], pool).cumsum(axis=1)
        self.marks = self.answers(self.theta)
        banked = {"fixed": pool, "linked": ANCHORS, "fresh": 0}[self.design]
        self.bank = pl.DataFrame(
            {
                "item_id": self.ids,
                "a": self.a * random.lognormal(0, 0.05, pool),
                "b": self.b + random.normal(0, 0.06, pool),
                "c": self.guessing,
                "D": 1.0,
            }
        )[:banked]
        self.extra: dict[str, np.ndarray] = {}

    def answers(self, theta: np.ndarray, harder: np.ndarray | float = 0.0) -> np.ndarray:
        """Persons x places: the option marked, or the score. `theta` can be persons x places."""
        item = self.layout[self.form]
        b = self.b[item] + self.taught[self.school[:, None], item] + harder
        logit = self.a[item] * (theta.reshape(self.size, -1) - b)
        chance = self.guessing + (1 - self.guessing) / (1 + np.exp(-logit))
        return self.marked(self.random.random(item.shape) < chance)

    def marked(self, right: np.ndarray) -> np.ndarray:
        if not self.keyed:
            return right.astype(int)
        item = self.layout[self.form]
        wrong = 1 + (self.random.random((*item.shape, 1)) > self.appeal[item][..., :2]).sum(axis=2)
        return (self.key[item] + wrong * ~right) % 4

    @property
    def items(self) -> Items:
        return Items.from_abc(self.a, self.b, self.guessing)

    def write(self, folder: Path) -> Path:
        labels = np.append(OPTIONS if self.keyed else ["0", "1"], "-")  # -1 is a blank
        cells = pl.DataFrame(labels[self.marks], self.ids[self.layout[0]].tolist(), orient="row")
        items = pl.DataFrame({"item_id": self.ids[self.layout.ravel()]})
        if self.keyed:
            items = items.with_columns(key=OPTIONS[self.keys.ravel()])
        if self.design == "linked":
            items = items.with_columns(
                role=np.where(self.layout.ravel() < ANCHORS, "anchor", "operational")
            )
        lines = 'keep = ["school"]\nomitted = ["-"]\n'
        if len(self.layout) > 1:
            items = items.with_columns(form=np.repeat(["A", "B"], ITEMS))
            cells = cells.select(form=OPTIONS[self.form], answers=pl.concat_str(pl.all()))
            lines += 'packed = "answers"\n'
        table = self.people.hstack(cells).with_columns(**self.extra)
        table = table.drop(self.settings.get("without", "").split())
        sections = {"responses": lines + self.split("responses", table)}
        if self.keyed or self.design == "linked":
            self.tables["items"], sections["items"] = items, 'file = "items.csv"'
        model = "3pl" if self.guessing else "2pl"
        sections["model"] = f'type = "{"rasch" if self.size < 100 else model}"\n'
        if self.design != "fresh":
            self.tables["bank"] = self.bank
            sections["model"] += 'bank = "bank.csv"'
        return self.save(folder, sections)


@dataclass
class RatedTest(Sitting):
    """Two raters from a pool mark each script on four criteria, from 1 to 5."""

    design: str = "rated"  # or "anchored"

    def __post_init__(self) -> None:
        super().__post_init__()
        random = self.random
        # A rater then has about as many scripts as a unit has examinees.
        self.pool = max(3, 2 * self.size // self.part)
        self.severity = random.normal(0, 0.5, self.pool)
        first = random.integers(self.pool, size=self.size)
        second = (first + random.integers(1, self.pool, self.size)) % self.pool
        self.rater = np.column_stack([first, second])
        self.scores = self.ratings(self.theta)
        measures = [*(self.severity + random.normal(0, 0.08, self.pool)), *CRITERIA.values()]
        self.anchors = pl.DataFrame(
            {
                "facet": ["rater"] * self.pool + ["criterion"] * 4 + ["threshold"] * 5,
                "element": [*(f"R{n}" for n in range(self.pool)), *CRITERIA, *[None] * 5],
                "category": [None] * (self.pool + 4) + [1, 2, 3, 4, 5],
                "measure": [*measures, 0.0, *THRESHOLDS],
            }
        )

    def ratings(self, theta: np.ndarray, harsher: np.ndarray | float = 0.0) -> np.ndarray:
        """Persons x raters x criteria. `theta` can be persons x criteria."""
        view = self.random.normal(0, 0.4, self.rater.shape) - (self.severity + harsher)[self.rater]
        ability = 1.5 * theta.reshape(self.size, 1, -1)
        logit = ability + view[..., None] - np.array([*CRITERIA.values()])
        return 1 + draw_ratings(logit.ravel(), THRESHOLDS, self.random).reshape(logit.shape)

    def write(self, folder: Path) -> Path:
        table = self.people[np.repeat(np.arange(self.size), 2)]
        table = table.with_columns(rater="R" + pl.Series(self.rater.ravel()).cast(pl.String))
        table = table.hstack(pl.DataFrame(self.scores.reshape(-1, 4), [*CRITERIA], orient="row"))
        lines = f'facets = ["rater"]\nkeep = ["school"]\nscore = {[*CRITERIA]}\n'
        sections = {"ratings": lines + self.split("ratings", table)}
        if self.design == "anchored":
            self.tables["anchors"], sections["mfrm"] = self.anchors, 'anchors = "anchors.csv"'
        return self.save(folder, sections)
