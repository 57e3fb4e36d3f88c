"""What release 0.1.0 wrote opens whole: its study files, run folders, banks, anchors and mixtures.

The data are simulated, and each `run` folder is as that release published it.
"""

import json
import runpy
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.cli.main import main
from scoreband.tasks.release.runs import Run

HERE = Path(__file__).parent
run_study_file = runpy.run_path(str(HERE.parent / "rescoring/conftest.py"))["run_study_file"]

pytestmark = pytest.mark.parametrize("kind", ["items", "ratings"])


@pytest.fixture
def old(kind, tmp_path):
    """The release's run, in the results folder of a copy of its study."""
    shutil.copytree(HERE / "0.1.0" / kind, tmp_path, dirs_exist_ok=True)
    (tmp_path / "results/runs").mkdir(parents=True)
    return Run.at(
        (tmp_path / "run").rename(tmp_path / "results/runs" / Run.at(tmp_path / "run").id)
    )


def run_with(folder, more):
    study = folder / "study.toml"
    study.write_text(study.read_text("utf-8") + more, "utf-8")
    return run_study_file(study)


def test_the_study_gives_every_table_that_it_gave(old, tmp_path):
    new = Run.at(run_with(tmp_path, "").folder)
    assert new.tables.keys() - old.tables.keys() <= {"checks", "changes"}
    for name in (name for name in old.tables if not name.endswith(".json")):
        table = old.read(name)
        # The mixture's optimiser can end a little apart on another processor.
        band = pl.selectors.matches(r"_(lower|upper)$|^pattern|^p_Proficient$")
        assert_frame_equal(new.read(name)[table.columns].drop(band), table.drop(band), abs_tol=1e-7)


def test_the_run_folder_is_explained_compared_and_held_harmless(old, tmp_path, capsys):
    assert main(["explain", old.folder, "0007"]) == 0
    assert str(old.read("scores")["scale_score"][7]).removesuffix(".0") in capsys.readouterr().out

    study = tmp_path / "study.toml"
    study.write_text(study.read_text("utf-8").replace("intercept = 100", "intercept = 95"), "utf-8")
    new = run_with(tmp_path, f'[rescoring]\nhold_harmless = "{old.id}"\n')
    before = old.read("scores")["scale_score"]
    assert new.scores["scale_score"].equals(before)
    assert (new.scores["computed_scale_score"] == before - 5).all()
    assert main(["diff", old.folder, str(new.folder), "--json"]) == 0
    assert "intercept" in json.dumps(json.loads(capsys.readouterr().out)["causes"])


def test_the_bank_or_anchors_and_their_mixture_give_the_same_scores(old, tmp_path, kind):
    table, name = ("model", "bank") if kind == "items" else ("mfrm", "anchors")
    new = run_with(tmp_path, f'[{table}]\n{name} = "results/runs/{old.id}/{name}.csv"\n')
    assert f"uses {name}.mixture.json" in " ".join(new.manifest["notes"])
    assert Run.at(new.folder).mixtures == old.mixtures
    columns = ["person_id", "theta", "se_theta", "theta_lower", "theta_upper", "level"]
    assert_frame_equal(new.scores[columns], old.read("scores")[columns], abs_tol=1e-4)
