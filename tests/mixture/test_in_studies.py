"""`band = "calibrated"` and `scoreband audit`, from study files."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.cli.examples import writing
from scoreband.cli.main import main
from scoreband.flows.study import run_tasks
from scoreband.psychometrics.simulation.items import simulate_cohort, verbal_items
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.schemas.study.wording import Wording
from scoreband.tasks import using_cache
from scoreband.tasks.cache.store import StoredFile
from scoreband.tasks.reports.listing import Ruler
from scoreband.tasks.reports.student_page import Page

BAND = ["theta", "theta_lower", "theta_upper", "pattern", "pattern_part", "pattern_probability"]
SCALE = "[scale]\nslope = 16\nintercept = 100\nlevels = { Pass = 100 }\n"
CALIBRATED = '[scoring]\nband = "calibrated"\n'


def run(path, reports=False):
    """The outcome, its tables and its files, without Prefect."""
    study = load_study(path)
    with using_cache(path.parent / "cache"), pytest.MonkeyPatch.context() as patch:
        if not reports:
            patch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})
        outcome = run_tasks(study, path.parent / "runs")
        tables = {name: table.collect() for name, table in outcome.tables.items()}
        files = {n: file for n, file in outcome.files.items() if isinstance(file, StoredFile)}
        return outcome, tables, {name: file.read_bytes() for name, file in files.items()}


def item_study(folder, more="", rows=slice(None), **columns):
    """600 examinees on three subtests of 12. The first knows A and B, and guesses C."""
    random, ids = np.random.default_rng(2), [f"q{n}" for n in range(36)]
    items, subtests = verbal_items(36, random), np.repeat([0, 1, 2], 12)
    theta, shares = random.normal(size=600), {"chance": 0.1}
    x = simulate_cohort(items, subtests, theta, random, format_sd=0.3, shares=shares).scores
    x[0], x[1], x[2] = [0, *[1] * 23, *[0, 0, 0, 0, 0, 1] * 2], 1, -1
    people = pl.DataFrame(x, ids, orient="row").select(pl.all().replace(-1, None))
    people.with_row_index("person_id")[rows].write_csv(folder / "responses.csv")
    layout = {"item_id": ids, "subtest": np.array(list("ABC"))[subtests]} | columns
    pl.DataFrame(layout).write_csv(folder / "items.csv")
    text = '[responses]\nfile = "responses.csv"\nblank = "omitted"\n[items]\nfile = "items.csv"\n'
    (folder / "study.toml").write_text(text + more)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def first_year(tmp_path_factory):
    return run(item_study(tmp_path_factory.mktemp("first"), CALIBRATED + SCALE), reports=True)


@pytest.fixture
def later(first_year, tmp_path):
    """The first examinee alone, with the first year's bank and mixture under another name."""
    _, tables, files = first_year
    tables["bank"].write_csv(tmp_path / "kept.csv")
    (tmp_path / "kept.mixture.json").write_bytes(files["bank.mixture.json"])
    return item_study(tmp_path, '[model]\nbank = "kept.csv"\n' + CALIBRATED + SCALE, slice(1))


def test_the_band_changes_no_score_and_names_the_subtest_to_retake(first_year, tmp_path):
    outcome, tables, files = first_year
    scores, personal = tables["scores"], run(item_study(tmp_path, SCALE))[1]["scores"]
    same = ["theta", "scale_score", "level", "flags", "se_personal"]
    assert scores[same].equals(personal[same])
    assert "pattern" not in personal
    guesser, perfect, blank = scores[:3].to_dicts()
    assert (guesser["pattern"], guesser["pattern_part"]) == ("chance", "C")
    assert guesser["p_Pass"] > 0.9 > personal["p_Pass"][0]
    assert (perfect["theta_upper"], blank["theta_lower"], blank["pattern"]) == (np.inf, None, None)
    assert (scores.filter(pl.col("scale_lower") > 100)["p_Pass"] > 0.975).all()
    assert (scores.filter(pl.col("scale_upper") < 99)["p_Pass"] < 0.025).all()
    assert any("estimated from 599 examinees" in note for note in outcome.notes)
    assert b"Answers to C look like chance (9" in files["roster.html"]
    assert b"Do the bands hold?" in files["report.html"]
    assert b"What the calibrated band allows for" in files["report.html"]


def test_a_later_examinee_scored_alone_gets_the_same_band(first_year, later):
    outcome, tables, files = run(later)
    assert tables["scores"][[*BAND, "p_Pass"]].equals(
        first_year[1]["scores"][:1, [*BAND, "p_Pass"]]
    )
    assert files["bank.mixture.json"] == first_year[2]["bank.mixture.json"]
    assert any("uses kept.mixture.json" in note for note in outcome.notes)


def test_without_saved_estimates_that_suit_the_run_says_so(later):
    layout = pl.read_csv(later.with_name("items.csv"))
    layout.drop("subtest").write_csv(later.with_name("items.csv"))
    assert any("other parts" in note and "defaults" in note for note in run(later)[0].notes)
    later.with_name("kept.mixture.json").unlink()
    assert any("No saved estimates" in note and "defaults" in note for note in run(later)[0].notes)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"format_version": 1', '"format_version": 2', "format_version"),
        ('"items"', '"ratings"', "it is for ratings"),
        ('"chance": 0', '"chance": 1', "chance must be"),
        ('"uneven_sd": 2.0', '"uneven_sd": NaN', "uneven_sd"),
        ('"guess"', '"guesses"', "its values must be"),
        ("]\n}", "", "Invalid JSON"),
    ],
)
def test_a_damaged_mixture_file_is_refused(later, old, new, said):
    file = later.with_name("kept.mixture.json")
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"kept.mixture.json: cannot be used: .*{said}"):
        run(later)


def test_a_composite_follows_its_batteries_bands(tmp_path):
    layout = {"battery": ["one"] * 12 + ["two"] * 24}
    _, tables, files = run(item_study(tmp_path, CALIBRATED + SCALE, **layout))
    whole, each = tables["scores"], tables["battery_scores"]
    saved = json.loads(files["bank.mixture.json"])["mixtures"]
    assert [(own["battery"], own["parts"]) for own in saved] == [
        ("one", ["A"]),
        ("two", ["B", "C"]),
    ]
    assert whole["pattern_part"][0] == "two: C"
    assert whole["pattern"][2] is None
    lower, upper = (
        each.filter(pl.col("person_id") == "5")["theta_lower", "theta_upper"].to_numpy().T
    )
    assert whole["theta_upper"][5] - whole["theta_lower"][5] == pytest.approx(
        np.hypot(*(upper - lower)) / 2
    )


def test_a_students_page_states_a_likely_pattern():
    row = {"person_id": "p", "status": "scored", "score": 0, "lower": 0, "upper": 1}
    row |= {"pattern": "chance", "pattern_part": "Analogies"}

    def said(chance):
        page = Page(row | {"pattern_chance": chance}, Ruler.of(None, 0.95), Wording())
        return " ".join(page.content()["sentences"])

    assert "answers to Analogies look like guesses (a chance of about 97 in 100)" in said(97)
    assert "guesses" not in said(40)


def rating_study(folder: Path, examinees):
    writing.write(folder, "a test", 1, examinees, None)
    path = folder / "study.toml"
    path.write_text(path.read_text() + CALIBRATED)
    return path


def test_ratings_scored_alone_on_the_anchors_get_the_same_band(tmp_path):
    path = rating_study(tmp_path, 40)
    ratings = pl.read_csv(tmp_path / "ratings.csv")
    erratic = (pl.col("person_id") == "s05") & (pl.col("rater") == "R3")
    score = pl.when(erratic).then(1 + 4 * (pl.int_range(pl.len()) % 3 == 0)).otherwise("score")
    ratings = ratings.with_columns(score=score)
    ratings.write_csv(tmp_path / "ratings.csv")
    outcome, tables, files = run(path, reports=True)
    first = tables["scores"].row(4, named=True)
    assert (first["pattern"], first["pattern_part"]) == ("erratic_rater", "R3")
    assert any("40 examinees" in note and "genre" in note for note in outcome.notes)
    assert b"Ratings by R3 look erratic" in files["roster.html"]
    assert b"Do the bands hold?" in files["report.html"]

    tables["anchors"].write_csv(tmp_path / "anchors.csv")
    (tmp_path / "anchors.mixture.json").write_bytes(files["anchors.mixture.json"])
    ratings.filter(pl.col("person_id") == "s05").write_csv(tmp_path / "ratings.csv")
    path.write_text(path.read_text().replace("[mfrm]", '[mfrm]\nanchors = "anchors.csv"'))
    alone = run(path)[1]["scores"].row(0, named=True)
    for name in (*BAND, "p_Advanced"):
        assert alone[name] == pytest.approx(first[name], abs=1e-5)


def audited(capsys, path, examinees):
    assert main(["audit", str(path), "--json", "--examinees", str(examinees)]) == 0
    cohorts = json.loads(capsys.readouterr().out)["cohorts"]
    return cohorts, [
        {(r["group"], r["band"]): r["coverage"] for r in c["coverage"]} for c in cohorts
    ]


def test_the_audit_of_an_item_test(tmp_path, capsys):
    cohorts, (fits, *_, worst) = audited(capsys, item_study(tmp_path), 1500)
    assert fits["everyone", "model"] == pytest.approx(0.95, abs=0.02)
    assert worst["everyone", "model"] < worst["everyone", "personal"] < 0.92
    assert worst["everyone", "calibrated"] == pytest.approx(0.95, abs=0.02)
    assert {group for group, _ in worst} >= {"very high", "format effects", "chance", "careless"}
    alarms = {row["flag"]: row["rate"] for row in cohorts[0]["flags"]}
    assert alarms["misfit"] == pytest.approx(0.01, abs=0.008)
    assert not (tmp_path / "results").exists()


def test_the_audit_of_ratings(tmp_path, capsys):
    _, (fits, uneven, _) = audited(capsys, rating_study(tmp_path, 201), 500)
    assert {band for _, band in fits} == {
        "classical",
        "Rasch",
        "G theory",
        "personal",
        "calibrated",
    }
    assert fits["everyone", "Rasch"] == pytest.approx(0.95, abs=0.03)
    assert uneven["everyone", "Rasch"] < 0.85
    assert uneven["everyone", "calibrated"] == pytest.approx(0.95, abs=0.03)


def test_the_audit_as_text_and_without_a_calibration(later, tmp_path, capsys):
    assert main(["audit", str(later), "--examinees", "200"]) == 0
    assert "fits the model (false alarms)" in capsys.readouterr().out
    assert main(["audit", str(item_study(tmp_path, "[model]\nmax_iterations = 1"))]) == 3
    assert "no calibration to audit" in capsys.readouterr().err
