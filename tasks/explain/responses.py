"""One examinee's responses to one battery, beside the keys and the expected scores."""

from dataclasses import dataclass

from ..documents.document import Column, Table
from ..documents.formats import number, whole, words
from ..items.bank import Parameters
from ..items.forms import NOT_ADMINISTERED, OTHER, STATES, Booklet, Item, Marks
from .working import figure

_STATES = {mark: state for state, mark in STATES.items()}
_SPOKEN = {"multiple": "several marks", "not_administered": "not given"}


@dataclass(frozen=True)
class Answer:
    """`points` and `expected` are None where the item is left out of the raw score."""

    item: Item
    mark: int
    points: int | None
    parameters: Parameters | None = None
    expected: float | None = None
    variance: float = 0.0

    @property
    def residual(self) -> float:
        return 0.0 if self.points is None or self.expected is None else self.points - self.expected


def answers(
    booklet: Booklet,
    marks: Marks,
    parameters: dict[str, Parameters],
    moments: dict[str, tuple[float, float]],
) -> list[Answer]:
    """`moments` has each operational item's mean and variance at theta, or none without a score."""
    codes = booklet.scored(marks, "scoring").codes[0].tolist()
    scored = {item.id: code for item, code in zip(booklet.operational, codes, strict=True)}
    found = []
    for item in booklet.items:
        mark = int(marks[item.column, 0])
        if moments and scored.get(item.id, -1) >= 0:
            mean, variance = moments[item.id]
            points, expected = item.min_score + scored[item.id], item.min_score + mean
            found.append(Answer(item, mark, points, parameters[item.id], expected, variance))
        elif moments and item.counts and not item.measures and mark != NOT_ADMINISTERED:
            found.append(Answer(item, mark, item.max_score, None, item.max_score))
        else:
            found.append(Answer(item, mark, None))
    return found


def response_table(found: list[Answer], is_scored: bool) -> Table:
    rows = [
        {
            "place": answer.item.column + 1,
            "item": answer.item.id,
            "subtest": answer.item.subtest,
            "response": _response(answer),
            "key": " or ".join(answer.item.key) or None,
            "points": _points(answer),
            "expected": answer.expected,
            "residual": None if answer.points is None else answer.residual,
            "parameters": answer.parameters and _parameters(answer.parameters),
            "note": _note(answer, is_scored),
        }
        for answer in found
    ]
    columns = [
        Column("place", "No.", whole),
        *(Column(name, words(name)) for name in ("item", "subtest", "response", "key", "points")),
        *(Column(name, words(name), figure) for name in ("expected", "residual")),
        *(Column(name, words(name)) for name in ("parameters", "note")),
    ]
    note = (
        "Expected is the average score on the item of examinees with this ability. The residual is "
        "the points minus that. An item's a says how sharply it tells abilities apart, b how hard "
        "it is, and c how often it is guessed."
    )
    return Table.of("Responses", rows, columns, note if is_scored else "")


def _points(answer: Answer) -> str | None:
    return None if answer.points is None else f"{answer.points} of {answer.item.max_score}"


def _response(answer: Answer) -> str:
    if answer.mark < 0:
        state = _STATES[answer.mark]
        return f"({_SPOKEN.get(state, state.replace('_', ' '))})"
    option = answer.item.options[answer.mark]
    return "(another answer)" if option == OTHER else option


def _parameters(own: Parameters) -> str:
    steps = "/".join(number(step) for step in own.b)
    return f"a {number(own.a)}, b {steps}" + (f", c {number(own.c)}" if own.c else "")


def _note(answer: Answer, is_scored: bool) -> str:
    if not answer.item.counts:
        return f"{answer.item.role.replace('_', ' ')}: not counted"
    if not is_scored:
        return ""
    if answer.points is None:
        return "left out"
    if not answer.item.measures:
        return "credit to all"
    return "counted as wrong" if answer.mark < 0 else ""
