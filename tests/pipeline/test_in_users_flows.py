"""Our tasks and our flow as Prefect records them: the arrows, and use within a user's own flow."""

import json
import os
import shutil
from pathlib import Path

import httpx
import polars as pl
import pytest
from prefect import Task, flow, unmapped
from scoreband import tasks
from scoreband.flows import run_study
from scoreband.flows.server.settings import configured_api_url
from scoreband.schemas.errors import InputError

DATA = Path(__file__).parents[2] / "data"
FIVE = {
    "validate_responses": "validate",
    "calibrate_items": "calibrate",
    "score_thetas": "score",
    "compute_sems": "sem",
    "write_report": "report",
}


@pytest.fixture
def arrows(history, until):
    def of_run(name, count):
        """For each kind of task in the run of this name or id, the kinds that fed it."""
        query = """select task_run.id, task_run.name, task_inputs from task_run join flow_run
            on flow_run.id = flow_run_id where ? in (flow_run.name, flow_run.id)
            and task_run.end_time not null"""
        rows = until(lambda: len(found := history.rows(query, name)) == count and found)
        kinds, found = {id: name.split(",")[0] for id, name, _ in rows}, {}
        for id, _, inputs in rows:
            given = (each["id"] for own in json.loads(inputs).values() for each in own)
            found.setdefault(kinds[id], set()).update(kinds[upstream] for upstream in given)
        return found

    return of_run


def upstream_of(name, graph):
    return graph[name].union(*(upstream_of(other, graph) for other in graph[name]))


def test_the_graph_of_an_item_test_is_true_when_computed_and_when_cached(
    users_server, arrows, tmp_path
):
    folder = shutil.copytree(DATA / "annual/2027", tmp_path / "study")
    text = (folder / "study.toml").read_text("utf-8")
    text = text.replace("[model]", '[model]\nrecalibrate = ["m05"]')
    for name in ("item graph", "cached item graph"):
        (folder / "study.toml").write_text(
            text.replace("mathematics-2027-simulated", name), "utf-8"
        )
        graph = arrows(name, len(run_study(folder / "study.toml")["stages"]))
        assert {task for task, given in graph.items() if not given} == {"plan"}
        assert graph["validate"] == {"plan"}
        assert graph["calibrate"] == {"calibration plan"}
        assert graph["drift"] == {"calibration plan", "free calibration"}
        assert graph["score"] == {"validate", "calibrate", "scoring rules"}
        assert graph["sem"] == graph["score"] | {"score", "flag cuts"}
        assert graph["assemble"] == {"validate", "score", "sem", "classical sems"}
        assert graph["bank"] == {"plan", "calibrate", "field test"}
        assert {"response fit", "key check", "drift impact", "review"} <= graph["release"]
        unreported = graph.keys() - upstream_of("report", graph)
        assert unreported == {"report", "record", "listing", "roster"}


def test_the_graph_of_a_rated_assessment_is_true(users_server, prefect_server, arrows, tmp_path):
    manifest = run_study(DATA / "writing/study.toml", tmp_path)
    graph = arrows(manifest["flow_run_id"], len(manifest["stages"]))
    assert {task for task, given in graph.items() if not given} == {"validate"}
    assert graph["calibrate"] == {"validate", "model"}
    assert graph["score"] == {"validate", "calibrate"}
    assert graph["sem"] == {"validate", "score", "csem", "agreement"}
    assert graph["d study"] == {"g study", "cuts"}
    unreported = graph.keys() - upstream_of("report", graph)
    assert unreported == {"report", "listing", "roster", "examinee tables", "rater pages"}

    # The UI hides every arrow if it is given too many, so none may be repeated.
    drawn = httpx.get(
        f"{prefect_server.url}/flow_runs/{manifest['flow_run_id']}/graph-v2",
        auth=tuple(prefect_server.password.split(":", 1)),
        trust_env=False,
    ).json()
    edges = [(id, child["id"]) for id, node in drawn["nodes"] for child in node["children"]]
    assert len(edges) == len(set(edges)) >= sum(map(len, graph.values()))


def test_the_five_tasks_chain_in_a_users_flow(users_server, desk, history, arrows, until):
    desk.item_test()
    assert all(
        isinstance(getattr(tasks, f), Task) and getattr(tasks, f).name == n for f, n in FIVE.items()
    )

    @flow
    def annual():
        items = pl.read_csv(desk.folder / "items.csv")
        checked = tasks.validate_responses(pl.read_csv(desk.folder / "responses.csv"), items=items)
        bank = tasks.calibrate_items.with_options(retries=1)(checked, items=items, model="2pl")
        thetas = tasks.score_thetas.submit(checked, bank, items=items)
        scores = tasks.compute_sems(checked, bank, thetas, items=items)
        tasks.write_report(scores, bank, desk.folder / "report.html")
        both = tasks.score_thetas.map(
            unmapped(checked), unmapped(bank), items=unmapped(items), theta=["wle", "eap"]
        )
        return [frame["theta"] for frame in (scores, *both.result())]

    with tasks.using_cache(desk.folder / "cache"):
        theta, wle, eap = annual.with_options(flow_run_name="chained")()
        (desk.folder / "report.html").unlink()
        annual.with_options(flow_run_name="chained again")()
    assert theta.equals(wle)
    assert eap.std() < wle.std()
    assert (desk.folder / "report.html").exists()
    for name in ("chained", "chained again"):
        assert arrows(name, 7) == {
            "validate": set(),
            "calibrate": {"validate"},
            "score": {"validate", "calibrate"},
            "sem": {"validate", "calibrate", "score"},
            "report": {"calibrate", "sem"},
        }
    computed = [task for task, state in history.tasks("chained again") if state != "Cached"]
    assert computed == ["report"]
    assert history.mentions("PLANTED") == []


@pytest.mark.parametrize("way", ["task", "fn", "run_study"])
def test_an_error_that_ends_a_users_flow_takes_no_data_to_their_server(
    users_server, desk, history, until, way
):
    desk.item_test()
    responses = pl.read_csv(desk.folder / "responses.csv").with_columns(q1=pl.col("person_id"))
    responses.write_csv(desk.folder / "responses.csv")
    study = desk.write("study.toml", f"refused by {way}")
    calls = {
        "task": lambda: tasks.validate_responses(responses, keep="form"),
        "fn": lambda: tasks.validate_responses.fn(responses, keep="form"),
        "run_study": lambda: run_study(study),
    }
    with pytest.raises(InputError) as raised:
        flow(lambda: calls[way](), name="users", flow_run_name=f"bad {way}")()
    assert "PLANTED-0" in str(raised.value.detail)
    assert raised.value.problems == raised.value.detail.problems
    logged = """select 1 from log join flow_run on flow_run.id = flow_run_id
        where flow_run.name = ? and message like 'Finished in state Failed%'"""
    until(lambda: history.rows(logged, f"bad {way}"))
    assert history.mentions("PLANTED") == []


def test_a_study_is_a_subflow_on_the_users_server(users_server, desk, history, until, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    desk.item_test()
    study, before = desk.write("study.toml", "a {subflow}"), dict(os.environ)
    manifest = flow(lambda: run_study(study), name="users", flow_run_name="parent")()
    assert (manifest["status"], dict(os.environ)) == ("released", before)
    parents = """select parent.name from flow_run child
        join task_run on task_run.id = child.parent_task_run_id
        join flow_run parent on parent.id = task_run.flow_run_id where child.name = ?"""
    assert history.rows(parents, "a {subflow}") == [("parent",)]
    states = ["Completed"] * len(manifest["stages"])
    until(lambda: [state for _, state in history.tasks("a {subflow}")] == states)
    assert history.mentions("PLANTED") == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", "PREFECT_API_URL={}"),
        ("prefect.toml", 'api.url = "{}"'),
        ("pyproject.toml", '[tool.prefect]\napi.url = "{}"'),
    ],
)
def test_a_server_is_found_wherever_prefect_finds_it(tmp_path, monkeypatch, file, text):
    url = "http://127.0.0.1:9/api"
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    assert configured_api_url() is None
    (tmp_path / file).write_text(text.format(url))
    assert configured_api_url() == url
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert configured_api_url() is None
