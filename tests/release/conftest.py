"""The benchmark's simulated sittings, run through the cache and published, without Prefect."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))
run_study_file = runpy.run_path(str(ROOT / "tests/rescoring/conftest.py"))["run_study_file"]


class Desk:
    """One study's folder, with the results of its earlier runs."""

    def __init__(self, folder):
        self.folder = folder

    def items(self, size=300, part=50, **more):
        from sittings import ItemTest

        return ItemTest(np.random.default_rng(3), size, part, **more)

    def ratings(self, size=300, part=75, **more):
        from sittings import RatedTest

        return RatedTest(np.random.default_rng(3), size, part, **more)

    def write(self, sitting, more="", name="study"):
        path = sitting.write(self.folder)
        path.write_text(f'name = "{name}"\n{path.read_text("utf-8")}{more}', "utf-8")
        return path

    def run(self, sitting, more="", name="study", reports=False):
        return self.run_file(self.write(sitting, more, name), reports)

    def run_file(self, path, reports=False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("scoreband.tasks.reports.documents.drawing.draw_svg", lambda panel: "")
            ran = run_study_file(path, reports=reports)
        ran.checks = {row["id"]: row for row in ran.table("checks").to_dicts()}
        ran.held = [name for name, row in ran.checks.items() if row["verdict"] == "held"]
        assert ran.manifest["status"] == ("held" if ran.held else "released")
        assert ("scores.parquet" in ran.manifest["outputs"]) == (not ran.held)
        return ran


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
