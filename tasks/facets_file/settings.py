"""The one-line statements of a specification. Facets are numbered from 1, as there."""

from dataclasses import dataclass, field

from ...schemas import limits
from .statements import ESTIMATION_CONTROL, LISTS, PRINTOUT, Statement
from .syntax import LineError, LineFaults, number, whole, words

# Either of a pair says the same thing, and FACETS heeds the first that it meets.
_PAIRS = {"Negative": "Positive", "Center": "Noncentered"}


@dataclass
class Settings:
    title: str = ""
    entered: list[int] = field(default_factory=lambda: [1, 2])  # the facet at each data position
    positive: list[int] = field(default_factory=lambda: [1])
    noncentered: list[int] = field(default_factory=lambda: [1])
    rater: int = 0
    origin: float = 0.0
    units: float = 1.0
    extreme_adjustment: float = 0.3
    bias_adjustment: float = 0.5
    fair: str = "mean"
    missing: frozenset[str] = frozenset()
    elements_by: str = "N"  # N numbers, L labels, or both in order of preference
    notes: list[str] = field(default_factory=list)

    @property
    def facets(self) -> list[int]:
        return sorted(facet for facet in self.entered if facet)


def _facet_numbers(settings: Settings, given: list[str]) -> list[int]:
    numbers = [whole(word) for word in given if word != "0"]
    if not set(numbers) <= set(settings.facets):
        raise LineError("naming a facet that the data do not have", "Check Facets= and Entered=.")
    return numbers


def _layout(settings: Settings, keyword: str, given: list[str]) -> None:
    numbers = [whole(word) for word in given]
    if keyword == "Facets":
        if len(numbers) != 1 or not 1 <= numbers[0] <= limits.FACETS:
            raise LineError(f"with Facets= outside 1 to {limits.FACETS}", "Correct it.")
        settings.entered = list(range(1, numbers[0] + 1))
    elif len(numbers) != len(settings.entered) or not any(numbers):
        raise LineError("where Entered= disagrees with Facets=", "List one facet per position.")
    elif len({n for n in numbers if n}) < len([n for n in numbers if n]):
        raise LineError("with an unsupported Entered= that repeats a facet")
    else:
        settings.entered = numbers


def _scaling(settings: Settings, keyword: str, given: list[str]) -> None:
    values = [number(word) for word in given]
    if keyword == "Xtreme":
        if not all(0 < value < 1 for value in values):
            raise LineError("with Xtreme= outside 0 to 1", "Give a fraction of a score point.")
        both = [*values, *[settings.extreme_adjustment, settings.bias_adjustment][len(values) :]]
        settings.extreme_adjustment, settings.bias_adjustment = both[:2]
        return
    if keyword == "Umean":
        settings.origin, values = values[0], values[1:]
    if values:
        if values[0] <= 0:
            raise LineError("with unsupported user units of zero or less per logit")
        settings.units = values[0]


def _states_the_default(keyword: str, given: list[str]) -> bool:
    """Of the settings whose default alone is supported: model SEs, and 0 as the null element."""
    if keyword == "Standard errors":
        return given[0][0].upper() == "M"
    return keyword in ("Keepasnull", "Null") and given == ["0"]


def _apply(settings: Settings, statement: Statement) -> None:
    keyword, given = statement.keyword, words(statement.value)
    if keyword == "Title":
        settings.title = statement.value.strip('"')
    elif not given:
        return
    elif keyword in ("Facets", "Entered"):
        _layout(settings, keyword, given)
    elif keyword in ("Positive", "Negative", "Noncentered", "Center"):
        if any(word.upper().endswith("Z") for word in given):
            raise LineError(f"with the unsupported suffix Z in {keyword}=")
        named = _facet_numbers(settings, given)
        if keyword in _PAIRS:
            named = [facet for facet in settings.facets if facet not in named]
        setattr(settings, _PAIRS.get(keyword, keyword).lower(), named)
    elif keyword == "Inter-rater":
        settings.rater = next(iter(_facet_numbers(settings, given[:1])), 0)
    elif keyword in ("Umean", "Uscale", "Xtreme"):
        _scaling(settings, keyword, given)
    elif keyword == "Fair" and given[0][0].upper() in "MZ":
        settings.fair = "zero" if given[0][0].upper() == "Z" else "mean"
    elif keyword == "Missing":
        settings.missing = frozenset(word.lower() for word in given)
    elif keyword == "Delements" and "".join(given).upper() in ("N", "L", "NL", "LN"):
        settings.elements_by = "".join(given).upper()
    elif not _states_the_default(keyword, given):
        raise LineError(f"with an unsupported value of {keyword}=")


def read_settings(statements: list[Statement], faults: LineFaults) -> Settings:
    settings, seen = Settings(), {}
    layout_first = sorted(statements, key=lambda s: (s.keyword != "Facets", s.keyword != "Entered"))
    for statement in layout_first:
        keyword, where = statement.keyword, f"Line {statement.line.number}: {statement.keyword}="
        first = seen.setdefault(_PAIRS.get(keyword, keyword), statement)
        with faults.at(statement.line):
            if keyword in PRINTOUT:
                settings.notes.append(f"{where} only shapes FACETS' printout and was skipped.")
            elif keyword in ESTIMATION_CONTROL:
                settings.notes.append(f"{where} was skipped: estimation runs to full convergence.")
            elif keyword in LISTS or keyword == "Data":
                continue
            elif first is statement:
                _apply(settings, statement)
            elif keyword in ("Title", "Positive", "Negative", "Noncentered", "Center"):
                settings.notes.append(f"{where} yields to line {first.line.number}.")
            elif words(first.value) != words(statement.value):
                raise LineError(f"giving {keyword}= a second, different value", "Keep one.")
    return settings
