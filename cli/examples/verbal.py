"""A simulated test in the shape of Lohman & Al-Mahrazi's verbal battery."""

from pathlib import Path

import numpy as np
import polars as pl

from ...psychometrics.simulation.items import simulate_examinees, verbal_items

EXAMINEES = 12_242
SUBTESTS = {"Verbal Classification": 20, "Sentence Completion": 20, "Verbal Analogies": 25}
FORMAT_SD = 0.25  # of an examinee's ability from one subtest to another
CONFUSED_SHARE = 0.02  # of examinees who misunderstand one subtest
SCHOOL_SIZE = 250
BATCH = 50_000  # examinees drawn at a time

STUDY = """\
# Simulated data: no real examinee is in these files. The true values are in true_*.csv.
# Made by: {command}
name = "verbal-simulated"

[responses]
file = "responses.csv"
keep = ["school"]

[items]
file = "items.csv"

[model]
type = "2pl"

[scale]
slope = 16
intercept = 100
lowest = 50
highest = 160
levels = {{ Developing = 50, Proficient = 100, Advanced = 124 }}

[report]
group_by = ["school"]
"""


def write(folder: Path, command: str, seed: int, examinees: int | None, items: int | None) -> None:
    """Write the study, its data and the true values to `folder`. The study quotes `command`."""
    random = np.random.default_rng(seed)
    shares = np.cumsum(list(SUBTESTS.values())) / sum(SUBTESTS.values())
    count, examinees = items or sum(SUBTESTS.values()), examinees or EXAMINEES
    subtests = np.searchsorted(shares, (np.arange(count) + 0.5) / count)
    names = pl.Series(list(SUBTESTS))
    truth = verbal_items(count, random)
    ids = pl.Series("item_id", [f"i{number:02}" for number in range(1, count + 1)])
    pl.DataFrame({"item_id": ids, "subtest": names[subtests]}).write_csv(folder / "items.csv")
    parameters = {"model": "2pl", "D": 1.0, "a": truth.slope, "b": truth.difficulties[0]}
    pl.DataFrame({"item_id": ids} | parameters).write_csv(folder / "true_items.csv")
    (folder / "study.toml").write_text(STUDY.format(command=command), "utf-8")

    responses, persons = folder / "responses.csv", folder / "true_persons.csv"
    with responses.open("wb") as responses_file, persons.open("wb") as persons_file:
        for start in range(0, examinees, BATCH):
            number = pl.int_range(start, min(start + BATCH, examinees), eager=True)
            theta = random.normal(size=len(number))
            drawn = simulate_examinees(
                truth, subtests, theta, random, format_sd=FORMAT_SD, confused_share=CONFUSED_SHARE
            )
            people = pl.DataFrame(
                {
                    "person_id": "p" + (number + 1).cast(pl.String).str.zfill(5),
                    "school": "s" + (number // SCHOOL_SIZE + 1).cast(pl.String).str.zfill(2),
                }
            )
            scores = pl.DataFrame(drawn.scores, schema=ids.to_list(), orient="row")
            people.hstack(scores).write_csv(responses_file, include_header=not start)
            confused_on = names.gather(pl.Series(drawn.confused_on).replace(-1, None))
            people.select("person_id", theta=theta, confused_on=confused_on).write_csv(
                persons_file, include_header=not start, float_precision=4
            )
