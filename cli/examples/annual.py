"""Two simulated years of a testing programme, linked through an item bank."""

from pathlib import Path

import numpy as np
import polars as pl

from ...psychometrics import Items
from ...schemas.errors import SetupError

EXAMINEES = 3000  # a year
STRANDS = ("Number", "Geometry", "Data")
OPTIONS = np.array(list("ABCD"))
CHOICE_ITEMS, ITEMS = 84, 93  # the rest are constructed responses, scored 0 to 3
DRIFTING, DRIFT = 4, -0.9  # m05 becomes easier in the second year
UNFAIR, UNFAIRNESS = 21, 0.6  # m22 is harder for girls
COHORTS = {2026: {"A": 0.0, "B": 0.4}, 2027: {"C": 0.2, "D": 0.5}}  # each form's mean theta


def _form_roles(*parts: tuple[str, range | list[int]]) -> dict[int, str]:
    """The role of each item on a form, by its index in the pool."""
    return {item: role for role, items in parts for item in items}


_COMMON = [*range(15), 84]  # on every form, and the second year's anchors
_TRIED = [*range(45, 54), 87]  # field-tested in the first year, and operational in the second
FORMS = {
    "A": _form_roles(("operational", [*_COMMON, *range(15, 30), 85]), ("field_test", _TRIED[:5])),
    "B": _form_roles(("operational", [*_COMMON, *range(30, 45), 86]), ("field_test", _TRIED[5:])),
    "C": _form_roles(
        ("anchor", _COMMON),
        ("operational", [*_TRIED[:6], *range(54, 63), 88]),
        ("field_test", [*range(72, 78), 91]),
    ),
    "D": _form_roles(
        ("anchor", _COMMON),
        ("operational", [*_TRIED[6:], *range(63, 72), 21, 22, 89]),
        ("field_test", [*range(78, 84), 92]),
    ),
}

STUDY = """\
# Simulated data: no real examinee is in these files. The true values are in true_*.csv.
# Made by: {command}
name = "mathematics-{year}-simulated"

[responses]
file = "responses.csv"
form = "form"
keep = ["school", "sex"]
blank = "omitted"
multiple = ["*"]
trailing_omits = "not_reached"

[items]
file = "items.csv"

[missing]
min_attempted = 5

[model]
type = "2pl"
{bank}
[scale]
slope = 50
intercept = 500
lowest = 300
highest = 700
levels = {{ Emerging = 300, Approaching = 460, Meeting = 510, Exceeding = 570 }}

[dif]
by = "sex"
reference = "M"

[report]
group_by = ["school"]
"""
BANK = 'bank = "bank.csv"  # copy it from the 2026 run\n'
ORIGIN = 'populations = "by_form"  # so that form A sets the scale\n'


def write(folder: Path, command: str, seed: int, examinees: int | None, items: int | None) -> None:
    """Write a study for each year under `folder`, with the true items and thetas.

    `command` is quoted in the study files. Raises SetupError if `items` is given.
    """
    if items is not None:
        raise SetupError("The annual example has its own forms. Leave out --items.")
    random = np.random.default_rng(seed)
    steps = random.normal(0, 0.8, (ITEMS, 1)) + np.array([-0.8, 0, 0.8])
    steps[:CHOICE_ITEMS] = np.where([True, False, False], steps[:CHOICE_ITEMS, 1:2], np.nan)
    slopes = random.lognormal(0.2, 0.2, ITEMS) * np.where(np.arange(ITEMS) < CHOICE_ITEMS, 1, 0.7)
    keys = random.integers(len(OPTIONS), size=ITEMS)
    pool = pl.DataFrame(
        {
            "item_id": [f"m{number:02}" for number in range(1, ITEMS + 1)],
            "subtest": np.resize(STRANDS, ITEMS),
            "key": [*OPTIONS[keys[:CHOICE_ITEMS]].tolist(), *[None] * (ITEMS - CHOICE_ITEMS)],
            "max_score": np.where(np.arange(ITEMS) < CHOICE_ITEMS, 1, 3),
        }
    )
    truth = pl.DataFrame(steps, schema=["b1", "b2", "b3"], orient="row", nan_to_null=True)
    truth.insert_column(0, pl.Series("a", slopes)).insert_column(0, pool["item_id"])
    truth.write_csv(folder / "true_items.csv", float_precision=4)

    for year, means in COHORTS.items():
        is_later, year_folder = year > min(COHORTS), folder / str(year)
        year_folder.mkdir()
        drift = DRIFT * is_later * (np.arange(ITEMS) == DRIFTING)[:, None]
        model = Items.from_abc(slopes, steps + drift)
        people, marks = _draw_cohort(year, means, examinees or EXAMINEES, model, keys, random)
        used = sorted({item for form in means for item in FORMS[form]})
        responses = pl.DataFrame(
            marks[:, used], schema=pool["item_id"][used].to_list(), orient="row"
        )
        responses = responses.select(pl.all().replace("", None))
        people.drop("theta").hstack(responses).write_csv(year_folder / "responses.csv")
        thetas = people.select("person_id", "theta")
        thetas.write_csv(year_folder / "true_persons.csv", float_precision=4)
        pl.concat(_item_map(form, pool) for form in means).write_csv(year_folder / "items.csv")
        text = STUDY.format(command=command, year=year, bank=BANK if is_later else ORIGIN)
        (year_folder / "study.toml").write_text(text, "utf-8")


def _item_map(form: str, pool: pl.DataFrame) -> pl.DataFrame:
    """One form's rows of the items file."""
    order = sorted(FORMS[form])
    place = {"form": form, "position": range(1, len(order) + 1)}
    return (
        pl.DataFrame(place)
        .hstack(pool[order])
        .with_columns(role=pl.Series(FORMS[form][i] for i in order))
    )


def _draw_cohort(
    year: int,
    means: dict[str, float],
    size: int,
    model: Items,
    keys: np.ndarray,
    random: np.random.Generator,
) -> tuple[pl.DataFrame, np.ndarray]:
    """Draw the examinees and their marks, with some omits, double marks and blank tests."""
    form, girl = random.choice(list(means), size), random.random(size) < 0.5
    theta = random.normal([means[taken] for taken in form])
    scores = model.draw(theta, random)
    scores[girl, UNFAIR] = model.draw(theta[girl] - UNFAIRNESS, random)[:, UNFAIR]
    option = (keys + (scores == 0) * random.integers(1, len(OPTIONS), scores.shape)) % len(OPTIONS)
    choice = np.arange(ITEMS) < CHOICE_ITEMS
    marks = np.where(choice, OPTIONS[option], scores.astype("U1"))
    chance = random.random(scores.shape)
    marks[(scores == 0) & (chance < 0.03)] = ""
    marks[(scores == 0) & (chance > 0.997) & choice] = "*"
    marks[random.random(size) < 0.002] = ""
    for name in means:
        marks[np.ix_(form == name, ~np.isin(np.arange(ITEMS), list(FORMS[name])))] = ""
    people = {
        "person_id": [f"{year}-{number:05}" for number in range(1, size + 1)],
        "form": form,
        "school": [f"School {number * 12 // size + 1:02}" for number in range(size)],
        "sex": np.where(girl, "F", "M"),
        "theta": theta,
    }
    return pl.DataFrame(people), marks
