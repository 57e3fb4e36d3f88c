"""The recipe of docs/architecture.md, followed as a contributor would follow it."""

import re
import runpy
from pathlib import Path

import pytest
from scoreband.flows import ending

PAGE = Path(__file__).parents[2] / "docs/architecture.md"


@pytest.fixture(autouse=True)
def with_passes(monkeypatch, tmp_path_factory):
    module = tmp_path_factory.mktemp("recipe") / "passes.py"
    module.write_text(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1])
    example = runpy.run_path(str(module))

    def finish_scores(study, scores, norms, history, battery=None):
        tables = ending.finish_scores(study, scores, norms, history, battery)
        return tables | {"passes": example["count_passes"](tables["scores"], battery, 0.0)}

    for flow in ("item_test", "rated_assessment"):
        monkeypatch.setattr(f"scoreband.flows.{flow}.finish_scores", finish_scores)


@pytest.mark.parametrize("kind", ["programme", "writing"])
def test_a_new_table_is_published_by_either_kind_of_study(request, kind):
    study = request.getfixturevalue(kind)
    run = study.run()
    assert run.table("passes").rows() == [(None, (run.scores["theta"] >= 0).sum())]
    assert not study.run().computed("passes")


def test_a_new_table_has_each_battery_and_the_composite(programme):
    programme.with_batteries()
    assert programme.run().table("passes")["battery"].to_list() == ["even", "odd", None]
