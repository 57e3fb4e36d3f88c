"""Each kind of mistake is held under its own cause, and sound oddities are released."""

import re

import pytest
from mistakes import MISTAKES, SOUND
from release_gate import draw, run

# Data cannot show these in one small trial: benchmarks/release_gate.py has their rates.
FAINT = ("Bank: column c lost", "Cohort: one rating typed as 0", "Anchors: three differ on form B")


@pytest.mark.parametrize(
    "name", [name for name, kind in MISTAKES.items() if kind.cause != "-" and name not in FAINT]
)
def test_a_mistake_is_held_and_named(name):
    kind = MISTAKES[name]
    sitting = draw(name, kind.designs[0], 400, 0)
    kind.make(sitting)
    holds, _ = run(sitting)
    assert any(re.search(kind.cause, hold) for hold in holds), holds
    if not name.startswith(("Anchors", "Rater", "Bank: one")):
        assert not any(hold.startswith("drift") for hold in holds)


@pytest.mark.parametrize("design", ["fixed", "rated"])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_sitting_is_released(name, design):
    sitting = draw(name, design, 400, 1)
    SOUND[name](sitting)
    assert run(sitting)[0] == []
