"""Designs: which facets are crossed, which are nested, and the effects that follow."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

from numpy.typing import ArrayLike

from ..long import read_long

PERSON = "person"
RESIDUAL = "residual"
MAX_FACETS = 8  # persons included; a crossed design has 2**n - 1 effects
_MAX_DEPTH = 50
_CROSS = ("x", "X", "*", "\N{MULTIPLICATION SIGN}")
_SIGNS = (*_CROSS, "(", ")", ":")
_TOKEN = re.compile(r'"[^"]+"|[():*\u00d7"]|[^\s():*\u00d7"]+')

Effect = frozenset[str]
"""An effect's facets, with all that they are nested in."""


@dataclass(frozen=True)
class Design:
    """Facets in the formula's order, and for each one every facet that it is nested in."""

    facets: tuple[str, ...]
    nested_in: Mapping[str, frozenset[str]]

    def __post_init__(self) -> None:
        repeated = [facet for facet in self.facets if self.facets.count(facet) > 1]
        if repeated:
            raise ValueError(f"The design names {repeated[0]!r} twice. Name each facet once.")
        if PERSON not in self.facets or len(self.facets) < 2:
            raise ValueError(
                f"A design needs {PERSON!r} and at least one facet, as in 'person x rater'; "
                f"this one has {', '.join(map(repr, self.facets))}."
            )
        if len(self.facets) > MAX_FACETS:
            raise ValueError(f"A design can have {MAX_FACETS - 1} facets besides persons at most.")
        if RESIDUAL in self.facets:
            raise ValueError(f"{RESIDUAL!r} names the last effect. Give the facet another name.")

    @property
    def conditions(self) -> tuple[str, ...]:
        """The facets other than persons."""
        return tuple(facet for facet in self.facets if facet != PERSON)

    def effect(self, *facets: str) -> Effect:
        """The smallest effect that involves these facets."""
        return frozenset(facets).union(*(self.nested_in[facet] for facet in facets))

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """Every effect by name: main effects, then interactions, then the residual."""
        distinct = {
            self.effect(*chosen)
            for size in range(1, len(self.facets) + 1)
            for chosen in combinations(self.facets, size)
        }

        def place(effect: Effect) -> tuple[bool, int, int, list[int]]:
            positions = sorted(map(self.facets.index, effect))
            return (
                len(effect) == len(self.facets),
                len(self._primary_facets(effect)),
                len(effect),
                positions,
            )

        return {self.name(effect): effect for effect in sorted(distinct, key=place)}

    def name(self, effect: Effect) -> str:
        """`person x task`, `rater:task`, `(person x rater):task` or `residual`."""
        if len(effect) == len(self.facets):
            return RESIDUAL
        return self._spell(effect, outermost=True)

    def nest(self, inner: str, outer: Iterable[str]) -> "Design":
        """This design with one facet, and all that is nested in it, nested in others too."""
        added = self.effect(*outer)
        nested_in = {
            facet: nests | added if inner in self.effect(facet) else nests
            for facet, nests in self.nested_in.items()
        }
        return Design(self.facets, nested_in)

    def without(self, dropped: str) -> "Design":
        """This design with one facet left out."""
        kept = tuple(facet for facet in self.facets if facet != dropped)
        return Design(kept, {facet: self.nested_in[facet] - {dropped} for facet in kept})

    def __str__(self) -> str:
        return self._formula(self.facets)

    def _primary_facets(self, effect: Effect) -> list[str]:
        """An effect's facets, without those that are only there as nests."""
        nests = frozenset().union(*(self.nested_in[facet] for facet in effect))
        return [facet for facet in self.facets if facet in effect - nests]

    def _spell(self, effect: Effect, outermost: bool = False) -> str:
        primary = self._primary_facets(effect)
        text, nests = " x ".join(map(_quoted, primary)), effect - set(primary)
        if len(primary) > 1 and (nests or not outermost):
            text = f"({text})"
        return f"{text}:{self._spell(nests)}" if nests else text

    def _formula(self, facets: tuple[str, ...]) -> str:
        if len(facets) == 1:
            return _quoted(facets[0])

        def term(part: tuple[str, ...]) -> str:
            return self._formula(part) if len(part) == 1 else f"({self._formula(part)})"

        linked = {facets[0]}
        for _ in facets:
            linked |= {a for a in facets for b in linked if self._related(a, b)}
        if len(linked) < len(facets):
            rest = tuple(facet for facet in facets if facet not in linked)
            right = self._formula(rest)
            related = all(any(self._related(a, b) for b in rest) for a in rest)
            left = term(tuple(facet for facet in facets if facet in linked))
            return f"{left} x {f'({right})' if related else right}"
        for size in range(1, len(facets)):
            for inner in combinations(facets, size):
                outer = tuple(facet for facet in facets if facet not in inner)
                if all(self.nested_in[facet] >= set(outer) for facet in inner):
                    return f"{term(inner)}:{term(outer)}"
        # Nesting found in data can overlap in a way that no single formula writes.
        return ", ".join(
            self._spell(self.effect(facet)) for facet in self._primary_facets(frozenset(facets))
        )

    def _related(self, one: str, other: str) -> bool:
        return one in self.nested_in[other] or other in self.nested_in[one]


def crossed_design(facets: Iterable[str]) -> Design:
    """Persons crossed with every facet."""
    names = (PERSON, *(facet for facet in facets if facet != PERSON))
    return Design(names, dict.fromkeys(names, frozenset()))


def parse_design(formula: str) -> Design:
    """Read a formula such as `person x (rater:task)`.

    `x` crosses and `a:b` nests a in b; `:` binds more tightly. A name may hold spaces, and goes
    in double quotes if it holds a sign or is itself `x`.
    """
    tokens = _TOKEN.findall(formula)[::-1]
    facets: list[str] = []
    nested_in: dict[str, frozenset[str]] = {}

    def refusal(expected: str) -> ValueError:
        token = repr(tokens[-1]) if tokens else "the end"
        return ValueError(
            f"The design {formula!r} has {token} where {expected} should be. "
            "Write it like 'person x task x rater' or 'person x (rater:task)'."
        )

    def take(*signs: str) -> bool:
        return bool(tokens and tokens[-1] in signs and tokens.pop())

    def crossing(depth: int) -> list[str]:
        names = nesting(depth)
        while take(*_CROSS):
            names += nesting(depth)
        return names

    def nesting(depth: int) -> list[str]:
        names = term(depth)
        while take(":"):
            outer = term(depth)
            nested_in.update({name: nested_in[name].union(outer) for name in names})
            names += outer
        return names

    def term(depth: int) -> list[str]:
        if depth < _MAX_DEPTH and take("("):
            names = crossing(depth + 1)
            if not take(")"):
                raise refusal("')'")
            return names
        words = []
        while tokens and tokens[-1] not in (*_SIGNS, '"'):
            words.append(tokens.pop().strip('"'))
        if not words:
            raise refusal("a facet's name")
        facets.append(" ".join(words))
        nested_in[facets[-1]] = frozenset()
        return facets[-1:]

    crossing(0)
    if tokens:
        raise refusal("'x' or ':'")
    return Design(tuple(facets), nested_in)


def as_design(design: Design | str) -> Design:
    """The design itself, or the one that a formula writes."""
    return parse_design(design) if isinstance(design, str) else design


def _quoted(name: str) -> str:
    tokens = _TOKEN.findall(name)
    plain = " ".join(tokens) == name and not set(tokens) & set(_SIGNS)
    return name if plain else f'"{name}"'


@dataclass(frozen=True)
class InferredDesign:
    """The design that some data show, and the facets that it has to leave out."""

    design: Design
    left_out: dict[str, str | None]  # a facet -> the one it cannot be told from; None if constant


def infer_design(scores: ArrayLike, facets: Mapping[str, ArrayLike]) -> InferredDesign:
    """Infer the design from long data.

    Facets are crossed, except that one is nested in another if each of its levels occurs with only
    one level of the other.
    """
    data = read_long(scores, facets)

    def levels(*names: str) -> int:
        return int(data.groups(names).max()) + 1

    n_levels = {facet: levels(facet) for facet in data.codes}
    left_out: dict[str, str | None] = {
        f: None for f, n in n_levels.items() if n == 1 and f != PERSON
    }
    varied = [
        facet for facet in (PERSON, *(f for f in n_levels if f != PERSON)) if n_levels[facet] > 1
    ]
    nested = [pair for pair in permutations(varied, 2) if levels(*pair) == n_levels[pair[0]]]
    for inner, outer in nested:
        if n_levels[inner] == n_levels[outer] and varied.index(inner) > varied.index(outer):
            left_out.setdefault(inner, outer)
    if n_levels.keys() - left_out.keys() == {PERSON}:
        raise ValueError("No facet varies within a person, so there is no error to estimate.")
    design = crossed_design(facet for facet in n_levels if facet not in left_out)
    for inner, outer in nested:
        if not {inner, outer} & left_out.keys():
            design = design.nest(inner, [outer])
    return InferredDesign(design, left_out)
