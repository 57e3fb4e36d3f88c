"""An item test through Prefect, as a user runs it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import httpx
import polars as pl
import pytest
from scoreband.flows import run_study

pytestmark = pytest.mark.usefixtures("prefect_server")
ROOT = Path(__file__).parents[2]


def computed(manifest):
    return {stage["name"] for stage in manifest["stages"] if stage["state"] == "computed"}


def table(manifest, name):
    return pl.read_parquet(Path(manifest["run_dir"]) / f"{name}.parquet")


def task_states(server, manifest):
    """A running server records tasks a moment after they end."""
    for _ in range(100):
        tasks = httpx.post(
            f"{server.url}/task_runs/filter",
            json={"flow_runs": {"id": {"any_": [manifest["flow_run_id"]]}}},
            auth=tuple(server.password.split(":", 1)),
        ).json()
        states = [task["state_name"] for task in tasks if task["state_type"] == "COMPLETED"]
        if len(states) == len(manifest["stages"]):
            break
        time.sleep(0.1)
    return states


def command(*arguments):
    script = Path(sys.executable).with_name("scoreband")
    return subprocess.run([script, *arguments], capture_output=True, text=True, check=False)


def test_only_what_changed_is_recomputed(study, prefect_server, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.reports.documents.drawing.draw_svg", lambda panel: "")
    first = run_study(study.write())
    assert computed(first) >= {"validate", "calibrate", "score", "sem", "report"}
    again = run_study(study.write())
    assert computed(again) == set()
    assert task_states(prefect_server, again) == ["Cached"] * len(again["stages"])

    wider = run_study(study.write("[scoring]\nlevel = 0.99"))
    assert "sem" in computed(wider)
    assert computed(wider).isdisjoint({"validate", "calibrate", "score"})

    for number, file in enumerate(sorted((study.folder / "results/cache/data").iterdir())):
        file.unlink() if number % 2 else file.write_bytes(file.read_bytes()[:20])
    assert table(run_study(study.write()), "scores").equals(table(first, "scores"))

    (study.folder / "kept.csv").write_bytes((Path(first["run_dir"]) / "bank.csv").read_bytes())
    from_bank = run_study(study.write(model='bank = "kept.csv"'))
    assert computed(from_bank).isdisjoint({"validate", "calibrate", "score", "sem"})
    assert table(from_bank, "scores").equals(table(first, "scores"))


def test_the_example_study_from_the_command_line(tmp_path):
    done = command("run", ROOT / "data/verbal/study.toml", "--out", tmp_path, "--json")
    manifest = json.loads(done.stdout)
    assert (done.returncode, manifest["status"]) == (0, "released")
    people = table(manifest, "scores").join(
        pl.read_csv(ROOT / "data/verbal/true_persons.csv"), on="person_id", suffix="_true"
    )
    covered = pl.col("theta_true").is_between("theta_lower", "theta_upper").mean()
    assert people.height == 12_242
    assert people.select(covered).item() > 0.9
    confused = people.filter(pl.col("confused_on").is_not_null() & (pl.col("theta_true") > 0))
    assert confused["flags"].str.contains("variable_subtests").mean() > 0.9
    assert "p00001" not in (Path(manifest["run_dir"]) / "report.html").read_text("utf-8")


def test_exit_status_of_held_and_refused_runs(study):
    held = command("run", study.write(model="max_iterations = 1"), "--json")
    run_dir = Path(json.loads(held.stdout)["run_dir"])
    assert held.returncode == 3
    assert (run_dir / "report.html").exists()
    assert not list(run_dir.glob("scores.*"))
    study.set(0, "q1", "7")
    refused = command("run", study.write())
    assert refused.returncode == 2
    assert "line 2, column q1" in refused.stderr
    assert "Traceback" not in refused.stderr
