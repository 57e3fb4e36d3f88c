"""`run_study` against a configured server."""

import asyncio
import hashlib
import json
from pathlib import Path

import httpx
import polars as pl
import pytest
from scoreband.schemas.errors import InputError
from scoreband.tasks.cache.store import file_of, using_cache


def states(manifest):
    return [stage["state"] for stage in manifest["stages"]]


def test_a_rerun_is_cached_in_the_manifest_and_in_prefect(toy, desk, history, until):
    desk.settings(name="cold")
    cold = toy(desk.study)
    desk.settings(name="warm")
    warm = toy(desk.study)
    assert [(stage["name"], stage["form"]) for stage in cold["stages"]] == [
        ("validate", None),
        ("score", "{A}"),
        ("score", "{A}"),
        ("report", None),
    ]
    assert (states(cold), states(warm)) == (["computed"] * 4, ["cached"] * 4)
    assert cold["outputs"] == warm["outputs"]
    assert pl.read_csv(Path(warm["run_dir"], "scores.csv"))["theta"].to_list() == [2, 4, 6, 8]
    titles = ["report", "score, form {A}", "score, form {A}", "validate"]
    until(lambda: history.tasks("warm") == [(title, "Cached") for title in titles])
    assert history.tasks("cold") == [(title, "Completed") for title in titles]
    assert history.run("warm") == [("COMPLETED", "Completed")]


def test_a_changed_setting_reruns_only_the_stages_that_read_it(toy, desk):
    before = toy(desk.study)
    desk.settings(factor=3.0)
    after = toy(desk.study)
    assert states(after) == ["cached", "computed", "computed", "computed"]
    assert before["hashes"]["settings"] != after["hashes"]["settings"]
    assert after["settings"]["factor"] == 3
    assert after["hashes"]["inputs"] == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in (desk.study, desk.people)
    }


def test_a_lost_cache_file_is_remade_and_later_stages_stay_cached(toy, toy_module, desk):
    toy(desk.study)
    with using_cache(desk.results / "cache"):
        file_of(toy_module.validate(desk.people)).path.unlink()
    assert states(toy(desk.study)) == ["computed", "cached", "cached", "cached"]


def test_it_runs_under_an_event_loop_as_in_a_notebook(toy, desk):
    async def cell():
        return toy(str(desk.study), str(desk.folder / "out [1]*"))

    assert Path(asyncio.run(cell())["run_dir"]).parent == desk.folder / "out [1]*" / "runs"


def test_a_held_run_stands_out_and_its_reasons_stay_out_of_prefect(toy, desk, history):
    desk.settings(name="held", fault="hold")
    manifest = toy(desk.study)
    assert manifest["status"] == "held"
    assert "PLANTED-ada" in manifest["holds"][0]
    assert history.run("held") == [("FAILED", "Held")]
    [(parameters,)] = history.rows("select parameters from flow_run where name = 'held'")
    assert json.loads(parameters) == {"study": str(desk.study), "out": str(desk.results)}
    assert history.mentions("PLANTED") == []


@pytest.mark.parametrize(
    ("fault", "error", "state", "task"),
    [
        ("bad input", InputError, "BadInput", "Failed"),
        ("bug", pl.exceptions.InvalidOperationError, "Failed", "Failed"),
        ("panic", pl.exceptions.PanicException, "Failed", "Failed"),
        ("bug between stages", KeyError, "Failed", "Completed"),
    ],
)
def test_errors_reach_the_caller_whole_and_prefect_without_their_text(
    toy, desk, history, until, monkeypatch, fault, error, state, task
):
    monkeypatch.setenv("PREFECT_LOGGING_LOG_PRINTS", "true")
    monkeypatch.setenv("PREFECT_RESULTS_PERSIST_BY_DEFAULT", "true")
    monkeypatch.setenv("PREFECT_LOCAL_STORAGE_PATH", str(history.home / "storage"))
    desk.settings(name=fault, fault=fault)
    if fault == "bad input":
        desk.people.write_text("person_id,x\nPLANTED-ada,PLANTED-answer\n")
    with pytest.raises(error, match="PLANTED-ada") as raised:
        toy(desk.study)
    assert raised.traceback[-1].path.name == "toy.py" or fault == "bug"
    assert history.run(fault) == [("FAILED", state)]
    until(lambda: task in dict(history.tasks(fault)).values())
    assert history.mentions(fault)
    assert history.mentions("PLANTED") == []
    assert not (history.home / "storage").exists()
    assert not (desk.results / "runs").exists()


def test_our_server_refuses_other_origins_and_other_users(prefect_server):
    password = tuple(prefect_server.password.split(":"))
    with httpx.Client(base_url=prefect_server.url, trust_env=False) as client:
        answers = [
            client.get("/hello", auth=password),
            client.get("/hello"),
            client.get("/hello", auth=password, headers={"Origin": "http://other.example"}),
        ]
        settings = client.get("/admin/settings", auth=password).json()
    assert [answer.status_code for answer in answers] == [200, 401, 403]
    assert settings["server"]["analytics_enabled"] is False
