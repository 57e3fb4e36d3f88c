"""A rated assessment through Prefect and the command line, and its reports."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from scoreband.cli.examples import writing
from scoreband.flows import artifacts, run_study

EXAMPLE = Path(__file__).parents[2] / "data/writing"


def computed(manifest):
    return {stage["name"] for stage in manifest["stages"] if stage["state"] == "computed"}


def command(*arguments):
    script = Path(sys.executable).with_name("scoreband")
    return subprocess.run([script, *arguments], capture_output=True, text=True, check=False)


def test_the_example_is_what_simulate_writes(tmp_path):
    writing.write(tmp_path, "scoreband simulate writing --seed 1", 1, None, None)
    for name in ("ratings.csv", "study.toml"):
        assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text()


@pytest.mark.usefixtures("prefect_server")
def test_the_example_from_the_command_line(tmp_path):
    done = command("run", EXAMPLE / "study.toml", "--out", tmp_path, "--json")
    manifest = json.loads(done.stdout)
    assert (done.returncode, manifest["calibration"]["converged"]) == (0, True)
    assert computed(manifest) >= {"validate", "calibrate", "score", "sem", "report"}
    run = Path(manifest["run_dir"])
    scores = pl.read_csv(run / "scores.csv")
    uneven = scores.row(4, named=True)
    assert uneven["csem_absolute"] == scores["csem_absolute"].max()
    assert uneven["se_measure"] < 1.01 * scores["se_measure"].min()
    assert uneven["se_personal"] > 3 * uneven["se_measure"]
    truth = pl.read_csv(EXAMPLE / "true_persons.csv")["measure"]
    assert truth.is_between(scores["theta_lower"], scores["theta_upper"]).mean() >= 0.88
    assert pl.read_csv(run / "d_study.csv").height == 6
    assert "s05" not in (run / "report.html").read_text("utf-8")
    assert "Mean rating (SD) of s05" in (run / "roster.html").read_text("utf-8")


@pytest.mark.usefixtures("prefect_server")
def test_only_what_changed_is_recomputed(panel, monkeypatch):
    (panel.folder / "data.txt").write_bytes(
        (spec := panel.run("[mfrm]\nexport = true").files["facets.txt"]).partition(b"Data=")[2]
    )
    (panel.folder / "spec.txt").write_bytes(spec.partition(b"Data=")[0] + b"Data=data.txt")
    monkeypatch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})

    def run(more=""):
        return run_study(panel.write(more, source='facets_spec = "spec.txt"', facets=""))

    run()
    assert computed(run()) == set()
    wider = computed(run("[scoring]\nlevel = 0.99"))
    assert "sem" in wider
    assert wider.isdisjoint({"validate", "calibrate", "score", "g study", "csem"})
    data = panel.folder / "data.txt"
    data.write_text(data.read_text().rstrip().rpartition("\n")[0])
    assert run()["ratings"]["rated"] == 359


def test_a_study_without_rater_agreement_has_artifacts(panel):
    panel.draw(each=1)
    found = panel.run().outcome.manifest
    assert found["agreement"]["reliability"] is None
    manifest = found | {"kind": "ratings", "holds": [], "notes": [], "outputs": {}}
    shown = {row["measure"] for row in artifacts.tabulate_artifacts(manifest)["reliability"][1]}
    assert "G study: dependability" in shown
    assert "classical SEM" not in shown


def test_check_refuses_a_design_that_the_data_contradict(panel):
    panel.ratings = panel.ratings.with_columns(pl.col("rater") + pl.col("task"))
    done = command("check", panel.write('[gstudy]\ndesign = "person x task x rater x criterion"'))
    assert done.returncode == 2
    assert "rater is nested in task" in done.stderr


def test_each_page_names_only_whom_it_may_and_text_stays_text(panel):
    panel.set(pl.col("rater") == "R0", "rater", "../<b>Ann</b>")
    panel.set(pl.col("person_id") == "kid1", "score", None)
    more = '[mfrm]\nbias = [["person", "rater"], ["rater", "task"]]\n[report]\nstudents = true'
    files = panel.run(more, reports=True).files
    pages = {name: file.decode() for name, file in files.items() if name.endswith(".html")}
    assert sorted(pages) == [
        "raters/R1.html",
        "raters/R2.html",
        "raters/b-Ann-b.html",
        "report.html",
        "roster.html",
    ]
    assert [name for name, text in pages.items() if "kid" in text] == ["roster.html"]
    assert not any("<b>Ann" in text for text in pages.values())
    assert "Ann" not in pages["raters/R1.html"]
    assert files["students/all.pdf"].startswith(b"%PDF")
