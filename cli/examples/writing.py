"""A simulated writing assessment in the shape of Huebner & Skar's."""

from pathlib import Path

import numpy as np
import polars as pl

from ...psychometrics.simulation.ratings import draw_ratings
from ...schemas.errors import SetupError

EXAMINEES = 25
RATERS = 8
MOST_CROSSED = 200  # examinees; beyond this, each script gets two raters from a pool
EXAMINEES_PER_RATER = 100
# In logits. Difficulties and spreads follow the paper's Tables 2 to 6; it prints no thresholds.
GENRES = {"Expository": 0.23, "Narrative": -0.23}
CRITERIA = {
    "Communication": -0.25,
    "Content": -0.01,
    "Text Structure": 0.04,
    "Language Use": 0.09,
    "Spelling": -0.21,
    "Punctuation": 0.34,
}
THRESHOLDS = (-3.2, -0.2, 1.4, 2.0)
MEAN, SD, RATER_SD, GENRE_SD, HALO_SD = 0.0, 1.5, 0.36, 0.3, 0.35
UNEVEN, UNEVEN_MEASURE, UNEVEN_BY = 4, 1.3, 0.8  # like the paper's student 5

STUDY = """\
# Simulated data: no real examinee or rater is in these files. The true values are in true_*.csv.
# Made by: {command}
name = "writing-simulated"

[ratings]
file = "ratings.csv"
facets = ["genre", "rater", "criterion"]
rater = "rater"
score_range = [1, 5]

[mfrm]
origin = 50
units = 10

[gstudy]
design = "person x genre x rater"
sum_over = ["criterion"]
d_study = {{ genre = [1, 2], rater = [2, 4, 8] }}

[scale]
slope = 1
intercept = 0
lowest = 0
highest = 100
levels = {{ Developing = 0, Proficient = 45, Advanced = 70 }}
"""


def _labels(prefix: str, count: int) -> pl.Series:
    """Labels such as R01 to R12, padded to one length."""
    numbers = pl.int_range(1, count + 1, eager=True).cast(pl.String)
    return prefix + numbers.str.zfill(len(str(count)))


def write(folder: Path, command: str, seed: int, examinees: int | None, items: int | None) -> None:
    """Write the study, its ratings and the true values to `folder`.

    `command` is quoted in the study file. Raises SetupError if `items` is given.
    """
    if items is not None:
        raise SetupError("The writing example has no items. Leave out --items.")
    random, count = np.random.default_rng(seed), examinees or EXAMINEES
    pool = max(RATERS, count // EXAMINEES_PER_RATER)
    per_script = RATERS if count <= MOST_CROSSED else 2
    design = (count, 2, per_script, len(CRITERIA))
    person, genre, rater, criterion = np.indices(design).reshape(4, -1)
    halo = random.normal(0, HALO_SD, (count, 2, per_script))[person, genre, rater]
    if per_script < pool:
        first, offset = random.integers(pool, size=(count, 2)), random.integers(1, pool, (count, 2))
        rater = (first[person, genre] + rater * offset[person, genre]) % pool

    measure, genre_effect = random.normal(MEAN, SD, count), random.normal(0, GENRE_SD, count)
    if count > UNEVEN:
        measure[UNEVEN], genre_effect[UNEVEN] = UNEVEN_MEASURE, UNEVEN_BY
    severity = random.normal(0, RATER_SD, pool)
    severity -= severity.mean()
    facets = {
        "genre": (pl.Series(list(GENRES)), np.array([*GENRES.values()]), genre),
        "rater": (_labels("R", pool), severity, rater),
        "criterion": (pl.Series(list(CRITERIA)), np.array([*CRITERIA.values()]), criterion),
    }
    logit = measure[person] + genre_effect[person] * (2 * genre - 1) + halo
    logit -= sum(effects[codes] for _, effects, codes in facets.values())

    ids = _labels("s", count)
    columns = {name: labels.gather(codes) for name, (labels, _, codes) in facets.items()}
    scores = 1 + draw_ratings(logit, THRESHOLDS, random)
    ratings = pl.DataFrame({"person_id": ids.gather(person), **columns, "score": scores})
    ratings.write_csv(folder / "ratings.csv")
    advantage = 20 * genre_effect
    persons = {"person_id": ids, "measure": 50 + 10 * measure, "narrative_advantage": advantage}
    pl.DataFrame(persons).write_csv(folder / "true_persons.csv", float_precision=3)
    pl.concat(
        pl.DataFrame({"facet": name, "element": labels, "measure": 50 + 10 * effects})
        for name, (labels, effects, _) in facets.items()
    ).write_csv(folder / "true_elements.csv", float_precision=3)
    (folder / "study.toml").write_text(STUDY.format(command=command), "utf-8")
