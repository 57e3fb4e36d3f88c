"""Models= and Rating scale=: which observations count, and on which scale."""

import re
from dataclasses import dataclass, field, replace

from ...psychometrics.facets.ratings import MOST_CATEGORIES
from .settings import Settings
from .statements import Statement
from .syntax import NUMBER, SPAN, Line, LineError, LineFaults, fields, number, span, whole

MISSING = "the score is blank, negative or not a number"
TOO_HIGH = "the score is above the highest category of its scale"
RECODED = "Rating scale= recodes the score as missing"
_TERM = re.compile(r"([?$]?)([0-9][0-9_-]*)?(#?)(B?)(#?)")


@dataclass(frozen=True)
class Scale:
    """Models whose scales have the same `name` share their thresholds."""

    name: str
    highest: int = 1
    keep: bool = False  # unused middle categories keep their place
    binary: bool = False
    split: int | None = None  # Dn: this score and above count as 1
    general: bool = False
    thresholds: dict[int, float] = field(default_factory=dict)
    recodes: list[tuple[range | str, int]] = field(default_factory=list)

    def score(self, text: str) -> int | str:
        """The category of an observation, or why it has none."""
        value = float(text) if NUMBER.fullmatch(text) else -1.0
        for codes, category in self.recodes:
            in_range = isinstance(codes, range) and value.is_integer() and int(value) in codes
            if in_range or codes == text:
                return RECODED if category < 0 else category
        if value < 0:
            return MISSING
        if value >= MOST_CATEGORIES:
            return TOO_HIGH
        if not value.is_integer():
            remedy = "If half points are categories, double the scores or recode them."
            raise LineError("with a score that is not a whole number", remedy)
        if self.split is not None:
            return int(value >= self.split)
        return int(value) if value <= self.highest else TOO_HIGH


@dataclass(frozen=True)
class Model:
    line: Line
    matches: dict[int, range]  # data position -> its elements, where not all match
    ignored: frozenset[int]  # positions that take no part
    own_scale: tuple[int, ...]  # positions marked #
    bias: tuple[int, ...]  # positions marked B
    scale: Scale | None  # None discards the observation


def _coded_scale(code: str, name: str) -> Scale:
    if match := re.fullmatch("D([0-9]{0,3})", code):
        return Scale("D", binary=True, general=True, split=int(match[1]) if match[1] else None)
    if match := re.fullmatch("R([0-9]{0,3})(K?)", code):
        return Scale(name, int(match[1] or 9), keep=bool(match[2]))
    if re.fullmatch("(B[0-9]*|P[0-9]*)K?", code):
        raise LineError(f"with the unsupported {'binomial' if code[0] == 'B' else 'Poisson'} scale")
    raise LineError("with an unknown scale", "Give a code such as R5, or a Rating scale= name.")


def _named_scale(statement: Statement, faults: LineFaults) -> Scale:
    name, code, *more = fields(statement.value, 2)
    flags = {flag[0].upper() for flag in more if flag}
    if not name or flags - set("GSOK"):
        raise LineError("with an unsupported option of Rating scale=")
    scale = _coded_scale(code.upper() or "R", name)
    scale = replace(scale, name=name, general="G" in flags, keep=scale.keep or "K" in flags)
    listed = set()
    for line in statement.more:
        with faults.at(line):
            given, _, value, anchor, *codes = fields(line.text, 5)
            category = -1 if given == "-1" else whole(given)
            if category > min(scale.highest, MOST_CATEGORIES - 1):
                raise LineError("with a category above its scale", "Raise the scale's code.")
            if anchor.upper() not in ("", "A"):
                raise LineError("with an unsupported threshold code")
            if anchor and category >= 0:
                scale.thresholds[category] = number(value or "0")
            listed.add(category)
            for code in filter(None, map(str.strip, "+".join(codes).lower().split("+"))):
                scale.recodes.append((span(code) if SPAN.fullmatch(code) else code, category))
    if scale.thresholds:
        listed.discard(-1)
        scale.thresholds.setdefault(min(listed), 0.0)
        gapped = scale.keep and max(listed) - min(listed) >= len(listed)
        if gapped or len(scale.thresholds) < max(len(listed), 2) or scale.thresholds[min(listed)]:
            remedy = "Anchor every category, the lowest at 0, or none."
            raise LineError("with a scale whose thresholds are only partly anchored", remedy)
    return scale


def _model(line: Line, positions: int, named: dict[str, Scale]) -> Model:
    given = [field.upper() for field in fields(line.text)]
    while len(given) > positions + 1 and not given[-1]:
        given.pop()
    if not positions < len(given) <= positions + 2:
        remedy = f"Give {positions} facet terms, as Facets= says, and then the scale."
        raise LineError("with a model of the wrong length", remedy)
    if any(number(weight) != 1 for weight in given[positions + 1 :]):
        raise LineError("with an unsupported model weight")
    matches, ignored, own_scale, bias = {}, set(), [], []
    for position, term in enumerate(text.replace(" ", "") for text in given[:positions]):
        match = _TERM.fullmatch(term)
        if term in ("", "X", "0"):
            ignored.add(position)
        elif not match or term == "B":
            raise LineError(f"with the unsupported model term {term[:20]!r}")
        if match and match[2]:
            matches[position] = span(match[2])
        if "#" in term:
            own_scale.append(position)
        if "B" in term:
            bias.append(position)
    code, own = given[positions], f"line {line.number}"
    scale = named.get(code) or (None if code == "M" else _coded_scale(code or "D", own))
    if scale and not scale.general:
        scale = replace(scale, name=own)
    return Model(line, matches, frozenset(ignored), tuple(own_scale), tuple(bias), scale)


def read_models(statements: list[Statement], settings: Settings, faults: LineFaults) -> list[Model]:
    """In order, since the first model that matches an observation wins."""
    named: dict[str, Scale] = {}
    for statement in statements:
        if statement.keyword == "Rating scale":
            with faults.at(statement.line):
                scale = _named_scale(statement, faults)
                if named.setdefault(scale.name.upper(), scale) is not scale:
                    raise LineError("defining a scale again", "Give each scale its own name.")
    faults.check()  # or a faulty scale would be reported again as an unknown one
    positions, models = len(settings.entered), []
    lines = [line for s in statements if s.keyword == "Models" for line in s.entries]
    for line in lines or [Line("?," * positions + "D", 0)]:
        with faults.at(line):
            models.append(_model(line, positions, named))
    return models
