import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings
from scoreband.flows.server.local import LocalServer
from scoreband.tasks.cache.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or idle threads spin on the workers' cores

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of public data sets with answers from other programs."""
    folder = os.environ.get("SCOREBAND_REFERENCE")
    if not folder:
        pytest.skip("SCOREBAND_REFERENCE does not name a folder of reference cases")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_homes(tmp_path_factory):
    """No test sees the developer's Prefect settings, or writes to their scoreband home."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - TELEMETRY_OFF.keys():
            if name.startswith("PREFECT_"):
                patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect-home")))
        patch.setenv("SCOREBAND_HOME", str(tmp_path_factory.mktemp("scoreband-home")))
        yield


@pytest.fixture(scope="session")
def prefect_server(private_homes):
    """One server for the session. Once it is up, `run_study` and subprocesses report to it."""
    home = Path(os.environ["SCOREBAND_HOME"])
    with LocalServer(home) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", server.url)
        patch.setenv("PREFECT_API_AUTH_STRING", server.password)
        server.wait()
        yield server


@pytest.fixture
def users_server(prefect_server, monkeypatch):
    """Any flow reports to the session's server. Charts are not drawn, for speed."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    monkeypatch.setattr("scoreband.tasks.reports.documents.drawing.draw_svg", lambda chart: "")
    settings = {
        PREFECT_API_URL: prefect_server.url,
        PREFECT_API_AUTH_STRING: prefect_server.password,
    }
    with temporary_settings(settings):
        yield


def pytest_collection_modifyitems(items):
    """Serving waits for a real schedule, so it starts first and the rest run meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_serve.py")


def pytest_collection_finish():
    """What has been imported by now is no garbage, and is slow to search again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def each_table_checked_once():
    """Many tests make the very same small tables, and pandera is slow to say the same again."""
    from scoreband.schemas.tables import rules as checks  # NumPy must load after the setting above

    seen, check = {}, checks.validated

    def validated(frame, schema):
        if frame.height > 5000:
            return check(frame, schema)
        key = id(schema), frame.write_ipc(None).getvalue()
        if key not in seen:
            seen[key] = schema, *check(frame, schema)  # holding the schema keeps its id its own
        _, checked, failures = seen[key]
        return checked.clone(), list(failures)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checks, "validated", validated)
        yield
