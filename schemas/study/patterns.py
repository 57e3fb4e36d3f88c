"""Patterns that pick columns by their headings, and split a heading into facets.

`*` stands for any text and `?` for one character. `{rater}` stands for text that is kept, as the
column's label in the facet of that name.
"""

import re
import unicodedata
from collections.abc import Sequence
from math import prod

from ..errors import listed

Labels = dict[str, dict[str, str]]
"""For each facet, the label of each column."""

_FACET = re.compile(r"\{([^{}]+)\}")
MOST_WILDCARDS = 6  # matching takes time to the power of their number


def facets_in(patterns: Sequence[str]) -> tuple[str, ...]:
    """The names in braces, in the order of their first use."""
    return tuple(dict.fromkeys(name for each in patterns for name in _FACET.findall(each)))


def usable_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The patterns, or a ValueError that says what is wrong with them."""
    for pattern in patterns:
        own = _FACET.findall(pattern)
        if sorted(own) != sorted(facets_in(patterns)):
            raise ValueError("name the same facets in every pattern, once each")
        if "}{" in pattern:
            raise ValueError("put the text that parts two facets between them, as in {a}_{b}")
        if len(own) + pattern.count("*") > MOST_WILDCARDS:
            raise ValueError(f"a pattern may have up to {MOST_WILDCARDS} of * and {{facet}}")
    return patterns


def picked(patterns: Sequence[str], headings: Sequence[str]) -> list[str]:
    """The headings that match, in their own order. A heading's exact text picks it alone."""
    exact = set(patterns) & set(headings)
    wild = [pattern for pattern in patterns if pattern not in exact]
    return [name for name in headings if name in exact or _parts(wild, name) is not None]


def idle_patterns(patterns: Sequence[str], headings: Sequence[str]) -> list[str]:
    """Those that pick no heading."""
    return [each for each in patterns if each not in headings and not picked([each], headings)]


def split(patterns: Sequence[str], headings: Sequence[str]) -> Labels:
    """The labels in headings that match. A ValueError if they can be split in two ways.

    `Ann_word_choice` has two splits. The one that fills a table of facet by facet is taken.
    """
    readings: list[Labels] = []
    for greedy in (False, True):
        parts = {name: _parts(patterns, name, greedy=greedy) or {} for name in headings}
        readings.append({f: {name: parts[name][f] for name in parts} for f in facets_in(patterns)})
    first, last = readings
    if first == last:
        return first
    crossed = [labels for labels in readings if _is_crossed(labels, len(headings))]
    if len(crossed) == 1:
        return crossed[0]
    unclear = [name for name in headings if any(first[f][name] != last[f][name] for f in first)]
    raise ValueError(f"{listed(map(repr, unclear), 3)} can be split in more than one way")


def _is_crossed(labels: Labels, columns: int) -> bool:
    sizes = [len(set(own.values())) for own in labels.values()]
    return min(sizes) > 1 and prod(sizes) == columns


def _parts(patterns: Sequence[str], heading: str, *, greedy: bool = False) -> dict[str, str] | None:
    """A space serves for an underscore, as in any name, unless a pattern fits as it stands."""
    text = unicodedata.normalize("NFKC", heading)
    for loose in (False, True):
        for pattern in patterns:
            if found := re.fullmatch(_regex(pattern, greedy, loose), text, re.I | re.S):
                return dict(
                    zip(_FACET.findall(pattern), map(str.strip, found.groups()), strict=True)
                )
    return None


def _regex(pattern: str, greedy: bool, loose: bool) -> str:
    def translate(token: str) -> str:
        if _FACET.fullmatch(token):
            return "(.+)" if greedy else "(.+?)"
        if loose and not token.strip(" _"):
            return r"[\s_]+"
        return {"*": ".*" if greedy else ".*?", "?": "."}.get(token, re.escape(token))

    tokens = re.findall(r"\{[^{}]+\}|[ _]+|.", unicodedata.normalize("NFKC", pattern), re.S)
    return "".join(map(translate, tokens))
