"""Write ratings and their model as a FACETS specification that reads back to the same fit."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import polars as pl

from ...psychometrics.facets import COMMON_SCALE, FacetsOptions
from ...psychometrics.facets.options import as_text
from ...schemas.errors import refusal
from .models import ESCAPED

HIGHEST_SCORE = 254
NEVER = 40.0  # logits; thresholds of +40 and -40 keep an unused category's place, as in FACETS
_AWKWARD = re.compile(r'[,;="%\x00-\x1f\x7f-\xa0\ufeff]|^\s|\s$')
_NAME = "the FACETS specification"


def _escaped(text: str) -> str:
    return _AWKWARD.sub(lambda match: quote(match[0], safe=""), text)


def _labels(facet: str, number: int, elements: list[str], options: FacetsOptions) -> list[str]:
    anchors, groups = options.anchors.get(facet, {}), options.group_anchors.get(facet, {})
    held = {label: f",{value!r}" for label, value in anchors.items()}
    for group, members in enumerate(groups.values(), 1):
        held |= {label: f",{value!r},{group}" for label, value in members.items()}
    for group, label in enumerate(anchors if groups else (), len(groups) + 1):
        held[label] += f",{group}"  # a facet has one anchoring code, so: a group of one
    code = ("G" if options.group_extremes else "X") if groups else "A" if anchors else ""
    lines = [f"{n}={_escaped(label)}{held.get(label, '')}" for n, label in enumerate(elements, 1)]
    return [f"{number},{_escaped(facet)},{code}".rstrip(","), *lines, "*"]


def _code(name: str, highest: int, options: FacetsOptions) -> str:
    if options.range_of(name) == (0, 1):
        return "D"
    top = max(highest, *(options.range_of(name) or ()), *options.thresholds.get(name, ()), 1)
    return f"R{top}" if options.squeezes(name) else f"R{top}K"


def _thresholds(name: str, options: FacetsOptions) -> list[str]:
    steps = dict(options.thresholds.get(name, {}))
    for below, above in pairwise([] if options.squeezes(name) else list(steps)):
        if above - below > 1:
            steps |= dict.fromkeys(range(below + 1, above), 0.0)
            steps[below + 1] = NEVER * options.units
            steps[above] -= NEVER * options.units
    return [f"{category}=,{value!r},A" for category, value in sorted(steps.items())]


def _models(elements: dict[str, list[str]], highest: int, options: FacetsOptions) -> list[str]:
    by = options.partial_credit

    def model(term: str, scale: str) -> str:
        return ",".join([*(term if facet == by else "?" for facet in elements), scale])

    names = [COMMON_SCALE]
    if by is not None:
        names = [options.shared_scales.get(label, label) for label in elements[by]]
    codes = {name: _code(name, highest, options) for name in names}
    if not options.thresholds and len(codes) == len(names) and len(set(codes.values())) == 1:
        return [f"Models={model('#', codes[names[0]])}"]
    ids = {name: f"Scale{number}" for number, name in enumerate(codes, 1)}
    lines = ["Models=", *(model(str(n), ids[name]) for n, name in enumerate(names, 1)), "*"]
    for name, code in codes.items():
        lines += [f"Rating scale={ids[name]},{code},General", *_thresholds(name, options), "*"]
    return lines


def write_specification(
    ratings: pl.DataFrame,
    facets: Sequence[str],
    options: Mapping[str, Any] | None = None,
    *,
    rater: str | None = None,
    title: str = "",
) -> str:
    """The text of a specification, data included, for `ratings` with its column `score`.

    `options` are keyword arguments of `fit_facets`. Pass `fit.as_anchors()` to write the measures
    and thresholds as anchors.
    """
    settings = FacetsOptions(**(options or {})).resolved(list(facets))
    score = ratings["score"].cast(pl.Float64).fill_nan(None)
    given = score.drop_nulls().to_numpy()
    ends = [end for steps in settings.thresholds.values() for end in steps]
    if (
        not len(given)
        or min([given.min(), *ends]) < 0
        or given.max() > HIGHEST_SCORE
        or (given % 1).any()
    ):
        what = f"FACETS takes whole scores from 0 to {HIGHEST_SCORE} only"
        raise refusal(_NAME, what, "Recode the scores, or do without the export.")

    elements, numbers = {}, []
    for facet in facets:
        labels = [as_text(label) for label in ratings[facet].to_list()]
        if ratings[facet].has_nulls() or "" in labels:
            raise refusal(_NAME, f"a rating has no label for {facet}", "Fill it in.")
        elements[facet] = list(dict.fromkeys([*labels, *settings.anchors.get(facet, ())]))
        place = {label: str(number) for number, label in enumerate(elements[facet], 1)}
        numbers.append([place[label] for label in labels])
    numbers.append(score.cast(pl.Int64).cast(pl.String).fill_null(".").to_list())

    def numbered(names: Any) -> str:
        return ",".join(str(n) for n, facet in enumerate(facets, 1) if facet in names) or "0"

    texts = [*facets, *(label for labels in elements.values() for label in labels)]
    title = " ".join(re.sub('[;"\x00-\x1f]', " ", title).split()).removesuffix(ESCAPED)
    escapes = any(map(_AWKWARD.search, texts))
    lines = [
        f"Title={title} {ESCAPED if escapes else ''}".rstrip(),
        f"Facets={len(facets)}",
        f"Positive={numbered(settings.positive)}",
        f"Noncentered={numbered(settings.noncentered)}",
        f"Inter-rater={numbered([rater])}",
        f"Umean={float(settings.origin)!r},{float(settings.units)!r},3",
        f"Xtreme={float(settings.extreme_adjustment)!r}",
        f"Fair={settings.fair.title()}",
        "Convergence=0.01,0.0001",
        *_models(elements, int(given.max()), settings),
        "Labels=",
    ]
    for number, facet in enumerate(facets, 1):
        lines += _labels(facet, number, elements[facet], settings)
    return "\n".join([*lines, "Data=", *map(",".join, zip(*numbers, strict=True)), ""])
