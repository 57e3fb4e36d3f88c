import importlib.util
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scoreband.flows import runner
from scoreband.psychometrics import Items
from scoreband.tasks import using_cache

HERE = Path(__file__).parent
PEOPLE = "person_id,x\nPLANTED-ada,1\nPLANTED-bo,2\nPLANTED-cy,3\nPLANTED-di,4\n"


class Desk:
    """A folder with a toy study in it, and the command line to run it."""

    def __init__(self, folder):
        self.folder = folder
        self.study = folder / "study.toml"
        self.people = folder / "people.csv"
        self.results = folder / "results"
        self.environment = {}
        self.processes = []
        self.people.write_text(PEOPLE)
        self.settings()

    def settings(self, **settings):
        self.study.write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))

    def item_test(self, folder=""):
        """A real study in place of the toy: 400 examinees on two forms of ten banked items."""
        random = np.random.default_rng(5)
        ids = [f"q{number}" for number in range(10)]
        truth = Items.from_abc(random.uniform(1, 1.8, 10), np.linspace(-1.2, 1.2, 10))
        x = pl.DataFrame(truth.draw(random.normal(size=400), random), schema=ids, orient="row")
        people = {"person_id": [f"PLANTED-{n}" for n in range(400)], "form": ["A", "B"] * 200}
        (files := self.folder / folder).mkdir(exist_ok=True)
        pl.DataFrame(people).hstack(x).write_csv(files / "responses.csv")
        pl.DataFrame({"item_id": ids * 2, "form": ["A"] * 10 + ["B"] * 10}).write_csv(
            files / "items.csv"
        )
        bank = {"item_id": ids, "D": 1.0, "a": truth.slope, "b": truth.difficulties[0]}
        pl.DataFrame(bank).write_csv(self.folder / "bank.csv")

    def write(self, file, name, more="", folder=".", model='bank = "bank.csv"'):
        (self.folder / file).write_text(
            f'name = "{name}"\n'
            f'[responses]\nfile = "{folder}/responses.csv"\nform = "form"\n'
            f'[items]\nfile = "{folder}/items.csv"\n[model]\n{model}\n{more}\n'
        )
        return self.folder / file

    def start(self, *arguments, script=HERE / "toy_command.py", **options):
        environment = os.environ | self.environment
        process = subprocess.Popen(
            [sys.executable, script, *arguments],
            cwd=self.folder,
            env={name: str(value) for name, value in environment.items() if value is not None},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )
        self.processes.append(process)
        return process

    def command(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, errors = process.communicate(timeout=180)
        return subprocess.CompletedProcess(arguments, process.returncode, out, errors)


class History:
    """What Prefect's database under a scoreband home holds."""

    def __init__(self, home):
        self.home = home
        self.database = home / "prefect" / "prefect.db"

    def rows(self, query, *values):
        with closing(sqlite3.connect(self.database, timeout=30)) as connection:
            return connection.execute(query, values).fetchall()

    def run(self, name):
        return self.rows(
            "select state_type, state_name from flow_run where name = ? order by created", name
        )

    def tasks(self, name):
        query = """select task_run.name, task_run.state_name from task_run
            join flow_run on flow_run.id = flow_run_id where flow_run.name = ?"""
        return sorted(self.rows(query, name))

    def servers(self):
        """The ids of the processes that work in this home."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink().is_relative_to(self.home):
                    found.append(process.name)
        return found

    def mentions(self, text):
        files = [path for path in self.home.rglob("*") if path.is_file()]
        assert self.database in files
        return [path.name for path in files if text.encode() in path.read_bytes()]


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 100
        while not (answer := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return answer

    return wait


@pytest.fixture
def cache(tmp_path):
    with using_cache(tmp_path / "cache") as folder:
        yield folder


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    for process in desk.processes:
        if process.poll() is None:
            process.kill()
            process.communicate()


@pytest.fixture(scope="session")
def toy_module():
    spec = importlib.util.spec_from_file_location("toy", HERE / "toy.py")
    sys.modules["toy"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def toy(toy_module, prefect_server, monkeypatch):
    """`run_study` in this process runs the toy study, on the session's server."""
    toy_module.install(monkeypatch.setattr)
    return runner.run_study


@pytest.fixture
def history(prefect_server):
    return History(prefect_server.home)


@pytest.fixture
def new_home(desk):
    """The desk's commands have no server configured, and a home that does not exist yet."""
    desk.environment = {
        "PREFECT_API_URL": None,
        "PREFECT_API_AUTH_STRING": None,
        "PREFECT_HOME": desk.folder / "users-own-prefect",
        "SCOREBAND_HOME": desk.folder / "home",
    }
    return History(desk.folder / "home")


@pytest.fixture
def used_home(new_home, history):
    """The same with the database already made, which saves five seconds."""
    new_home.database.parent.mkdir(parents=True)
    history.rows("vacuum into ?", str(new_home.database))
    shutil.copy(history.database.with_name("database-version"), new_home.database.parent)
    return new_home
