import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.flows.study import run_tasks
from scoreband.schemas.study import load_study
from scoreband.tasks.formats import number, short
from scoreband.tasks.reports.documents import charts as summaries
from scoreband.tasks.reports.items.sems import tabulate_difficulties

ANNUAL = Path(__file__).parents[2] / "data" / "annual" / "2027"


def test_a_size_that_is_nearly_whole_has_no_dangling_point():
    sizes = (1.998, 10.001, 2.5, 0, 100, 1000)
    assert list(map(short, sizes)) == ["2", "10", "2.5", "0", "100", "1,000"]


def test_subtest_difficulties_match_the_papers_table_1():
    p = np.repeat([0.6382, 0.6736, 0.6050], [20, 20, 25])
    items = pl.DataFrame({"form": None, "subtest": p.astype(str), "p_value": p, "points": 1})
    _, shares, points = tabulate_difficulties(items).rows
    assert shares[2:] == ["0.6050", "0.6736", "0.6363", "0.0012", "0.0024"]
    # The paper's difficulties are rounded to four places before we see them.
    assert [float(cell) for cell in points[-2:]] == pytest.approx([0.5851, 1.1703], abs=0.003)


def test_tables_2_and_3_agree_with_numpy_on_the_published_sems(awkward):
    sems = awkward.tables["sems"].drop_nulls("raw_score")
    item, subtest = sems["psem_item"].to_numpy(), sems["psem_subtest"].to_numpy()
    summary = {row[0]: row[1:] for row in awkward.table("s Table 2)")}
    expected = subtest.min(), subtest.max(), np.sqrt(np.mean(subtest**2))
    assert summary["Subtest PSEM"] == [f"{value:.3f}" for value in expected]
    row = next(row for row in awkward.table("s Table 3)") if row[0] == "3. Subtest PSEM")
    assert row[1] == number(np.corrcoef(item, subtest)[0, 1], 3)


def test_moments_do_not_depend_on_batches_and_skip_missing_pairs():
    x = np.random.default_rng(1).normal(3, 1, (100, 2))
    x[:40, 1] = np.nan
    table = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "constant": 0.1}, nan_to_null=True).lazy()
    found = summaries.compute_moments(summaries.iterate_batches([table], rows=7))
    assert found.correlations[0, 1] == pytest.approx(np.corrcoef(x[40:].T)[0, 1])
    assert np.isnan(found.correlations[0, 2])
    assert found.highest[:2].tolist() == np.nanmax(x, axis=0).tolist()


def test_bins_count_everyone_once():
    table = pl.LazyFrame({"x": [0.0, 1, 1, 2, None], "y": [0.0, 2, 2, 1, 1]})
    counts = summaries.compute_density(table, "x", "y", (0, 2), (0, 2), bins=2).counts
    assert counts.tolist() == [[1, 0], [0, 3]]
    bars = summaries.compute_histogram(table, "x", step=1)
    assert (bars.x.tolist(), bars.y.tolist()) == ([0, 1, 2], [25, 50, 25])


def test_it_names_no_examinee_and_users_text_stays_text(awkward, names):
    source = awkward.source()
    assert not [text for text in (*names, "kid-0", "Pupil", "PRIVATE") if text in awkward.text()]
    assert not re.search("<(script|u|i)>", source)
    assert "Spring <u>tests</u> #2" in awkward.text()


def test_every_figure_has_a_reading_and_axes_with_units(awkward):
    figures = re.findall(r'<figure class="chart">.*?</figure>', awkward.source(), re.DOTALL)
    assert len(figures) >= 7
    for figure in figures:
        assert re.search(r'class="reading">\w', figure)
        for axes in re.findall(r'aria-label="([^"]*)"', figure):
            assert re.fullmatch(r".*\(.+\) against .*\(.+\)", axes)


def test_accounting_and_flags_match_the_scores(awkward):
    statuses = {row[0]: row[2] for row in awkward.table("What became")[1:]}
    assert statuses == {"Scored": "59", "Not attempted": "1", "All": "60"}
    flags = {row[0]: row[2] for row in awkward.table("Counts of the flags")}
    uneven = awkward.tables["scores"]["flags"].str.contains("variable_subtests").sum()
    assert uneven > 0
    assert flags["Variable subtests"] == str(uneven)


def test_a_small_school_is_pooled_with_another(awkward):
    rows = awkward.table("Scale score by school")
    assert [row[:2] for row in rows[1:]] == [
        ["All examinees", "59"],
        ["North", "29"],
        ["2 smaller groups, pooled", "30"],
    ]
    assert "West" not in awkward.text()


def test_a_lone_examinee_gives_nothing_away(study):
    reports = study(examinees=1).run()
    heading, *items = reports.table("Item statistics")
    assert {row[heading.index("p")] for row in items} == {"*"}
    assert "fewer than the minimum group size" in reports.text()
    assert "Mean scale score" not in reports.text()
    assert "paper's Table 2" not in reports.text()
    assert "Perfect Penny" in reports.text("roster.html")


def test_a_held_run_leads_with_its_holds_and_has_no_roster(study):
    reports = study(examinees=200, model="max_iterations = 1").run("students = true")
    assert not [name for name in reports.paths if name.startswith(("roster", "students"))]
    text = reports.text()
    assert text.index(reports.outcome.holds[0][:40]) < text.index("Examinees scored")


@pytest.mark.parametrize("subtests", [0, 1])
def test_without_subtests_or_a_scale(study, subtests):
    reports = study(examinees=14, subtests=subtests, scale="").run("students = true")
    assert "need two subtests or more" in reports.text()
    assert "Subtest PSEM" not in reports.text()
    perfect = reports.pages("students/all.pdf")[0]
    assert re.search(r"\d\.\d\d or above", perfect)
    assert "Parts of the test" not in perfect


def test_the_three_models_stand_side_by_side(study):
    reports = study(examinees=300, length=5, model="").run("compare_models = true\nroster = false")
    labels = [row[0] for row in reports.table("s Table 2)")[1:4]]
    assert labels == ["Item PSEM 1PL", "Item PSEM 2PL", "Item PSEM 3PL"]
    assert not [name for name in reports.paths if name.startswith(("roster", "students"))]


def test_forty_forms_with_five_hundred_items(study):
    big = study(examinees=120, subtests=5, length=100, responses_settings='form = "form"')
    big.responses = big.responses.with_columns(form=pl.format("F{}", pl.int_range(120) % 40))
    forms = pl.DataFrame({"form": [f"F{n}" for n in range(40)], "start": np.arange(40) * 12})
    on_form = (pl.col("index") - pl.col("start")).is_between(0, 31)
    big.items = forms.join(big.items.with_row_index(), how="cross").filter(on_form)
    taken = big.items.group_by("item_id").agg("form").rows()
    big.responses = big.responses.with_columns(
        pl.when(pl.col("form").is_in(own)).then(item) for item, own in taken
    )
    big.items = big.items.drop("start", "index")
    reports = big.run()
    assert len(reports.table("Item statistics")) == 501
    assert {row[2] for row in reports.table("Table 5. Reliability")[1:]} == {"*"}
    assert len(reports.source()) < 1_000_000


def test_each_battery_has_its_own_tables(batteries):
    for name in ("Verbal", "Quantitative", "Nonverbal"):
        assert len(batteries.table(f"Item statistics and parameters: {name}")) == 21
    assert "Composite" in {row[0] for row in batteries.table("Classification accuracy and")}
    assert [row[1] for row in batteries.table("Each battery")[1:]] == ["59"] * 3


def test_a_linked_year_with_polytomous_items(tmp_path, cache):
    shutil.copytree(ANNUAL, tmp_path / "year", ignore=shutil.ignore_patterns("results"))
    path = tmp_path / "year" / "study.toml"
    held = (
        run_tasks(load_study(path), path.parent / "runs").files["report.html"].read_bytes().decode()
    )
    assert "Without the drifting anchors" in held
    path.write_text(f'{path.read_text()}[release]\naccept = ["drift:m05"]\nreason = "It stays"')
    outcome = run_tasks(load_study(path), path.parent / "runs")
    source = outcome.files["report.html"].read_bytes().decode()
    drift = outcome.tables["drift"].collect().filter("drifting")
    anchors = source[source.index("from the most displaced") :]
    assert re.search(r"<tbody>.*?>(m\d+)<", anchors, re.DOTALL)[1] == drift["item_id"].item()
    titles = re.findall(r"<h2>(.*?)</h2>", source)
    expected = {"Cuts and classification", "Differential item functioning", "Linking and drift"}
    assert expected <= set(titles)
