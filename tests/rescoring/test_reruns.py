"""Which earlier run a rerun is compared with, what its reports say, and holding harmless."""

import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from scoreband.flows import run_study
from scoreband.schemas.errors import InputError
from scoreband.tasks.release.changes.compare import compare, pair_runs
from scoreband.tasks.release.runs import Run
from scoreband.tasks.reports.changes import describe_comparison
from scoreband.tasks.reports.documents.document import Table


def compared_with(run):
    return (run.manifest["changes"] or {}).get("compared_with")


def test_a_rescore_is_reported_and_an_unchanged_run_repeats_it_from_the_cache(
    programme, prefect_server
):
    more = '[report]\ngroup_by = "school"\nroster = "by_group"\n'
    first = programme.run(more)
    programme.edit("responses", "kid4", c0=None, c1=None, c2=None)
    programme.edit("items", "B4", role="dropped")
    second, third = (run_study(programme.write(more)) for _ in range(2))
    assert {stage["state"] for stage in third["stages"]} == {"cached"}
    assert {"report", "changes"} <= {stage["name"] for stage in third["stages"]}
    assert third["changes"] == second["changes"]
    assert third["changes"]["compared_with"] == first.id
    assert (second["same_results_as"], third["same_results_as"]) == (None, second["run_id"])

    folder = first.folder.with_name(third["run_id"])
    report = (folder / "report.html").read_text("utf-8")
    assert f"Compared with run {first.id}" in report
    assert "item dropped" in report
    assert not re.search(r"kid\d|Pupil|Tiny", report)
    was = first.scores.filter(person_id="kid1").row(0, named=True)
    note = "Was {scale_score} ({scale_lower} to {scale_upper}), {level}, raw score {raw_score}<"
    note = note.format(**was)
    assert note in (folder / "roster.html").read_text("utf-8")
    assert note in (folder / "rosters" / "Tiny.html").read_text("utf-8")

    script = (
        "import sys; from scoreband.cli.main import main; old, new = sys.argv[1:]\n"
        "print(main(['diff', old, new]), main(['explain', new, 'kid1']), 'prefect' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, first.folder, folder])
    assert printed.split()[-3:] == [b"0", b"0", b"False"]


def test_the_reports_section_hides_small_counts_and_their_complements(programme):
    more = '[report]\ngroup_by = "school"\n'
    old = programme.run(more)
    programme.edit("items", "c1", role="dropped")
    new = programme.run(more)
    changes = compare(*pair_runs(Run.at(old.folder), Run.at(new.folder))).changes
    tables = {
        b.title.split(":")[0]: b
        for b in describe_comparison(changes, 10).blocks
        if isinstance(b, Table)
    }
    by_school = tables["Change in scale score by school"].rows
    assert [row[0] for row in by_school] == ["North", "South", "2 other groups, pooled"]
    lines = [row[2:5] for row in by_school] + [row[1:] for row in tables["Level transitions"].rows]
    assert any("*" in line for line in lines)
    for line in lines:
        assert all(cell == "*" or int(cell) >= 10 for cell in line)
        assert line.count("*") != 1


def test_the_latest_run_with_other_results_is_chosen_unless_one_is_named(programme):
    first = programme.run()
    programme.shift("A5", 1)
    second = programme.run()
    programme.shift("A6", 1)
    third, again = programme.run(), programme.run()
    assert [compared_with(r) for r in (first, second, third, again)] == [
        None,
        first.id,
        second.id,
        second.id,
    ]
    assert again.computed() == []
    assert compared_with(programme.run(f'[rescoring]\ncompare_with = "{first.id}"')) == first.id
    with pytest.raises(InputError, match="compare_with cannot be used"):
        programme.run('[rescoring]\ncompare_with = "results/runs/none"')

    (second.folder / "scores.parquet").unlink()
    shutil.rmtree(programme.folder / "results" / "cache")
    after_damage = programme.run()
    assert after_damage.manifest["status"] == "released"
    assert f"not compared with run {second.id}" in after_damage.manifest["notes"][-1]


@pytest.mark.parametrize("first_id", [0, 5000], ids=["the same ids", "other ids"])
def test_next_years_run_is_not_a_rescore(programme, command, first_id):
    last_year, responses = programme.run(), programme.responses
    programme.responses = programme.drawn(160, first_id)
    this_year = programme.run()
    assert compared_with(this_year) is None
    assert programme.run().computed() == []
    assert "is not a rescore" in command("diff", last_year.folder, this_year.folder)[1]
    with pytest.raises(InputError, match="other examinees or other responses"):
        programme.run(f'[rescoring]\nhold_harmless = "{last_year.id}"')

    programme.responses = responses
    programme.shift("A5", 1)
    assert compared_with(programme.run()) == last_year.id


def test_runs_of_another_year_are_passed_over(programme, run_file):
    path = programme.write('[report]\ntitle = "Spring {year}"')
    run_file(path, year=2027)
    programme.shift("A5", 1)
    programme.write('[report]\ntitle = "Spring {year}"')
    assert compared_with(run_file(path, year=2028)) is None
    assert compared_with(run_file(path, year=2027))


def test_holding_harmless_keeps_both_scores_and_carries_on(programme, tmp_path, command):
    norms = pl.DataFrame({"scale_score": range(300, 700, 5), "percentile_rank": range(10, 90)})
    norms.write_csv(tmp_path / "norms.csv")
    more = '[norms]\ntable = "norms.csv"\n'
    first = programme.run(more)
    programme.edit("items", "A4", role="dropped")
    programme.append(5)
    free = programme.run(more, out=tmp_path / "free").scores
    rule = f'[rescoring]\nhold_harmless = "results/runs/{first.id}"'
    second = programme.run(more + rule, out=tmp_path / "elsewhere")

    scores, earlier = second.scores, first.scores["scale_score"].extend_constant(0, 5)
    falls = free["scale_score"] < earlier
    assert 10 < falls.sum() < 80
    assert scores["held_harmless"].equals(falls)
    for name in ("scale_score", "scale_lower", "scale_upper", "level", "percentile_rank"):
        assert scores[name].filter(falls).equals(first.scores[name].filter(falls[:160]))
        assert scores[name].filter(~falls).equals(free[name].filter(~falls))
        assert name == "percentile_rank" or scores[f"computed_{name}"].equals(free[name])
    status, text = command("explain", second.folder, scores.filter(falls)["person_id"][0])
    assert (status, "Held harmless" in text) == (0, True)

    programme.edit("items", "A5", role="dropped")
    third = programme.run(f"{more}[rescoring]\nhold_harmless = '{second.folder}'")
    expected = map(max, earlier, free["scale_score"], third.scores["computed_scale_score"])
    assert [*third.scores["scale_score"]] == [*expected]
    assert third.manifest["changes"]["down"] == 0


def test_a_raised_cut_lowers_no_level_of_any_battery(programme):
    programme.with_batteries()
    first = programme.run()
    programme.settings[""] = programme.settings[""].replace("540", "580")
    rule = f'[rescoring]\nhold_harmless = "{first.id}"'
    second = programme.run(rule)
    for name in ("scores", "battery_scores"):
        table = second.table(name)
        assert table["level"].equals(first.table(name)["level"])
        assert table["held_harmless"].equals(table["scale_score"].is_between(540, 579))
        assert set(table.filter("held_harmless")["computed_level"]) == {"Middle"}
    programme.settings[""] = programme.settings[""].replace("700", "800")
    with pytest.raises(InputError, match="another `lowest`, `highest`"):
        programme.run(rule)


def test_ratings_are_held_harmless_on_a_scale_without_ends_or_levels(writing):
    scale = "[scale]\nslope = 10\nintercept = 50\ndecimals = 1\n"
    first = writing.run(scale)
    marked_down = (pl.col("person_id") == "kid2") & (pl.col("score") > 1)
    writing.ratings = writing.ratings.with_columns(pl.col("score") - marked_down)
    second = writing.run(f'{scale}[rescoring]\nhold_harmless = "{first.id}"')
    assert (second.scores["scale_score"] >= first.scores["scale_score"]).all()
    assert second.scores[2, "computed_scale_score"] < first.scores[2, "scale_score"]
