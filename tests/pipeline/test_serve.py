"""`scoreband serve` in real processes. Servers start slowly, so each test is a whole story."""

import json
import os
import re
import shutil
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import polars as pl
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

COMMAND = Path(sys.executable).with_name("scoreband")
ZONE = ZoneInfo("Asia/Kathmandu")  # 5:45 from UTC, so that a schedule read as UTC would not fire
YEAR = datetime.now(ZONE).year
NEW_YEARS_DAY = f'[schedule]\ncron = "0 0 1 1 *"\ntimezone = "{ZONE}"\nsettle_seconds = 1'
NEXT_YEARS_RUN = f"maths-{YEAR + 1}, scheduled {YEAR + 1}-01-01 00:00"


class Serving:
    def __init__(self, desk, until, *arguments, password=None):
        self.until, self.log = until, desk.folder / "serve.log"
        with self.log.open("w") as log:
            self.process = desk.start("serve", *arguments, script=COMMAND, stdout=log, stderr=log)
        self.url = self.says(r"Serving at (\S+)")[1]
        auth = password and tuple(password.split(":"))
        self.api = httpx.Client(base_url=f"{self.url}/api", auth=auth, trust_env=False, timeout=60)

    def says(self, pattern):
        def said():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return self.until(said)

    def post(self, path, **body):
        # 503 is Prefect's "database busy, ask again", which its own client also retries.
        for _ in range(20):
            response = self.api.post(path, json=body)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            time.sleep(0.25)
        return response.raise_for_status().json()

    def runs(self, name):
        return self.post("/flow_runs/filter", flow_runs={"name": {"like_": name}})

    def deployment(self, name):
        return self.api.get(f"/deployments/name/scoreband/{name}").raise_for_status().json()

    def request_run(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def artifacts(self, run):
        found = self.post("/artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return {artifact["key"]: artifact for artifact in found}


def test_a_year_of_serving(desk, used_home, until):
    desk.item_test(str(YEAR))
    desk.write("maths.toml", "maths-{year}", NEW_YEARS_DAY, folder="{year}")
    trial = {"folder": str(YEAR), "model": "max_iterations = 1"}
    desk.write("trial.toml", "trial", **trial)
    desk.write("retired.toml", "retired", NEW_YEARS_DAY, **trial)
    serving = Serving(desk, until, "maths.toml", "trial.toml", "retired.toml", "--port", "0")

    # The clock runs down to this while the rest of the story is told.
    due = (datetime.now(ZONE) + timedelta(seconds=68)).replace(second=0, microsecond=0)
    cron = f'[schedule]\ncron = "{due:%M %H %d %m} *"\ntimezone = "{ZONE}"'
    desk.write("trial.toml", "trial", cron, **trial)

    by_hand = desk.command("run", "maths.toml", "--year", str(YEAR), "--json", script=COMMAND)
    first = json.loads(by_hand.stdout)
    assert (first["year"], first["status"]) == (YEAR, "released")
    other_sites_are_refused(serving)
    rerun = a_slow_update_starts_one_rerun(desk, serving)

    serving.request_run("maths", year=YEAR + 3)
    serving.says(f"maths-{YEAR + 3}, on request: MissingFiles")
    [missing] = serving.runs("on request")
    assert f"{YEAR + 3}/responses.csv" in missing["state"]["message"]

    serving.says(f"trial, scheduled {due:%Y-%m-%d %H:%M}: Held")
    [fired] = serving.runs(f"trial, scheduled {due:%Y}")
    assert datetime.fromisoformat(fired["expected_start_time"]) == due
    assert datetime.fromisoformat(fired["start_time"]) >= due
    assert len(serving.runs("changed")) == 1

    serving.process.kill()
    until(lambda: not used_home.servers())
    desk.environment["SCOREBAND_PASSWORD"] = password = "board:a long password"
    serving = Serving(desk, until, "maths.toml", "trial.toml", "--port", "0", password=password)
    [upcoming] = serving.runs(NEXT_YEARS_RUN)
    assert datetime.fromisoformat(upcoming["expected_start_time"]) == datetime(
        YEAR, 12, 31, 18, 15, tzinfo=UTC
    )
    assert serving.runs("retired") == []
    assert serving.api.get("/hello", auth=None).status_code == 401
    in_a_browser(serving, password, rerun)

    serving.process.terminate()
    assert serving.process.wait(60) == 143
    assert used_home.servers() == []
    assert len(list(desk.results.glob("runs/*"))) == 3
    assert used_home.mentions("PLANTED") == []


def other_sites_are_refused(serving):
    def status(**headers):
        return serving.api.get("/hello", headers=headers).status_code

    assert status() == status(Origin=serving.url) == status(Host="localhost:8080") == 200
    assert status(Origin="http://other.example") == status(Origin="null") == 403
    assert status(Origin="http://127.0.0.1:1") == 403
    assert status(Host="other.example", Origin="http://other.example") == 403


def a_slow_update_starts_one_rerun(desk, serving):
    bank = pl.read_csv(desk.folder / "bank.csv").with_columns(pl.col("b") + 0.25)
    lines = bank.write_csv().splitlines(keepends=True)
    with (desk.folder / "bank.csv").open("w") as file:
        file.writelines(lines[:5])
        file.flush()
        serving.says(r"waiting for bank\.csv to be closed")
        assert serving.runs("changed") == []
        file.writelines(lines[5:])
    serving.says(rf"maths-{YEAR}, bank\.csv changed: Completed")
    os.utime(desk.folder / "bank.csv")
    [rerun] = serving.runs("changed")
    rows = {
        key.removeprefix(f"maths-{YEAR}-"): json.loads(artifact["data"])
        for key, artifact in serving.artifacts(rerun).items()
    }
    assert rows.keys() == {"counts", "convergence", "reliability", "holds", "what-changed"}
    assert {"measure": "scored", "value": "400"} in rows["counts"]
    assert {"measure": "up", "value": "400"} in rows["what-changed"], "every item is harder"
    assert [row["form"] for row in rows["reliability"]] == ["A", "B"]
    return rerun


def in_a_browser(serving, password, rerun):
    from playwright.sync_api import expect, sync_playwright

    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("there is no chromium on PATH")
    outside = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        # One that the server's policy stops shows only in the console.
        page.on(
            "console", lambda line: "Security Policy" in line.text and outside.append(line.text)
        )
        page.route(
            lambda url: not url.startswith(serving.url),
            lambda route: (outside.append(route.request.url), route.abort()),
        )

        def shows(*texts):
            for text in texts:
                expect(page.get_by_text(text, exact=True).first).to_be_visible(timeout=60_000)

        page.goto(f"{serving.url}/v2/runs")
        page.locator("input[type=password]").fill(password)
        page.keyboard.press("Enter")
        shows(f"maths-{YEAR}", rerun["name"], "Held", "MissingFiles")
        page.goto(f"{serving.url}/v2/deployments/deployment/{rerun['deployment_id']}")
        shows(NEXT_YEARS_RUN)
        changed = serving.artifacts(rerun)[f"maths-{YEAR}-what-changed"]
        page.goto(f"{serving.url}/v2/artifacts/artifact/{changed['id']}")
        shows("bank: parameter changed", "400")
    assert outside == []


def a_run_goes_with_its_schedule(desk, serving):
    """Prefect's scheduler can add a run just after its schedule is replaced. To get such a run
    without the race, put one in a state that Prefect does not clear away."""
    [stray] = serving.runs(NEXT_YEARS_RUN)
    state = {"type": "SCHEDULED", "name": "AwaitingConcurrencySlot"}
    state["state_details"] = {"scheduled_time": stray["expected_start_time"]}
    serving.post(f"/flow_runs/{stray['id']}/set_state", state=state, force=True)
    desk.write("maths.toml", "maths-{year}", NEW_YEARS_DAY.replace("0 0", "0 6"), folder="{year}")
    serving.until(lambda: serving.runs(NEXT_YEARS_RUN.replace("00:00", "06:00")))
    assert serving.runs(NEXT_YEARS_RUN) == []


def test_on_the_users_own_server_runs_can_be_cancelled_and_none_stays_running(
    desk, prefect_server, history, until
):
    desk.item_test(str(YEAR))
    desk.write("maths.toml", "maths-{year}", NEW_YEARS_DAY, folder="{year}")
    responses = desk.folder / str(YEAR) / "responses.csv"
    responses.unlink()
    os.mkfifo(responses)  # so that a run waits for ever
    serving = Serving(desk, until, "maths.toml", password=prefect_server.password)
    a_run_goes_with_its_schedule(desk, serving)

    def state(run):
        return serving.api.get(f"/flow_runs/{run}").json()["state_name"]

    cancelled = serving.request_run("maths")
    until(lambda: state(cancelled) == "Running")
    skipped, stopped = serving.request_run("maths"), serving.request_run("maths")
    serving.post(f"/flow_runs/{cancelled}/set_state", state={"type": "CANCELLING"})
    until(lambda: state(stopped) == "Running")
    serving.process.send_signal(signal.SIGTERM)
    assert serving.process.wait(60) == 143
    assert [*map(state, (cancelled, skipped, stopped))] == ["Cancelled", "Skipped", "Crashed"]
