"""Writing ratings and their model as a FACETS specification that reads back to the same fit."""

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


def _escape(text: str) -> str:
    return _AWKWARD.sub(lambda match: quote(match[0], safe=""), text)


def _label_lines(facet: str, number: int, elements: list[str], options: FacetsOptions) -> list[str]:
    """One facet's lines of Labels=, with its anchors."""
    anchors, groups = options.anchors.get(facet, {}), options.group_anchors.get(facet, {})
    anchor_fields = {label: f",{value!r}" for label, value in anchors.items()}
    for group, members in enumerate(groups.values(), 1):
        anchor_fields |= {label: f",{value!r},{group}" for label, value in members.items()}
    for group, label in enumerate(anchors if groups else (), len(groups) + 1):
        anchor_fields[label] += f",{group}"  # with group anchors, a plain anchor is a group of one
    code = ("G" if options.group_extremes else "X") if groups else "A" if anchors else ""
    lines = [
        f"{n}={_escape(label)}{anchor_fields.get(label, '')}" for n, label in enumerate(elements, 1)
    ]
    return [f"{number},{_escape(facet)},{code}".rstrip(","), *lines, "*"]


def _scale_code(name: str, highest: int, options: FacetsOptions) -> str:
    """The code, such as D or R5K, of the scale called `name`."""
    if options.range_of(name) == (0, 1):
        return "D"
    top = max(highest, *(options.range_of(name) or ()), *options.thresholds.get(name, ()), 1)
    return f"R{top}" if options.squeezes(name) else f"R{top}K"


def _threshold_lines(name: str, options: FacetsOptions) -> list[str]:
    """The lines that anchor a scale's thresholds."""
    steps = dict(options.thresholds.get(name, {}))
    for below, above in pairwise([] if options.squeezes(name) else list(steps)):
        if above - below > 1:
            steps |= dict.fromkeys(range(below + 1, above), 0.0)
            steps[below + 1] = NEVER * options.units
            steps[above] -= NEVER * options.units
    return [f"{category}=,{value!r},A" for category, value in sorted(steps.items())]


def _model_lines(elements: dict[str, list[str]], highest: int, options: FacetsOptions) -> list[str]:
    """The lines of Models=, and of any Rating scale= that they need."""
    scale_facet = options.partial_credit

    def model(term: str, scale: str) -> str:
        return ",".join([*(term if facet == scale_facet else "?" for facet in elements), scale])

    names = [COMMON_SCALE]
    if scale_facet is not None:
        names = [options.shared_scales.get(label, label) for label in elements[scale_facet]]
    codes = {name: _scale_code(name, highest, options) for name in names}
    if not options.thresholds and len(codes) == len(names) and len(set(codes.values())) == 1:
        return [f"Models={model('#', codes[names[0]])}"]
    ids = {name: f"Scale{number}" for number, name in enumerate(codes, 1)}
    lines = ["Models=", *(model(str(n), ids[name]) for n, name in enumerate(names, 1)), "*"]
    for name, code in codes.items():
        lines += [f"Rating scale={ids[name]},{code},General", *_threshold_lines(name, options), "*"]
    return lines


def write_specification(
    ratings: pl.DataFrame,
    facets: Sequence[str],
    options: Mapping[str, Any] | None = None,
    *,
    rater: str | None = None,
    title: str = "",
) -> str:
    """Return the text of a specification, data included, for `ratings` with its column `score`.

    `options` are keyword arguments of `fit_facets`. Pass `fit.as_anchors()` to write the measures
    and thresholds as anchors. Raises InputError for scores or labels that FACETS cannot take.
    """
    settings = FacetsOptions(**(options or {})).resolved(list(facets))
    score = ratings["score"].cast(pl.Float64).fill_nan(None)
    scores = score.drop_nulls().to_numpy()
    anchored_categories = [end for steps in settings.thresholds.values() for end in steps]
    if (
        not len(scores)
        or min([scores.min(), *anchored_categories]) < 0
        or scores.max() > HIGHEST_SCORE
        or (scores % 1).any()
    ):
        what = f"FACETS takes whole scores from 0 to {HIGHEST_SCORE} only"
        raise refusal(_NAME, what, "Recode the scores, or do without the export.")

    elements, numbers = {}, []
    for facet in facets:
        labels = [as_text(label) for label in ratings[facet].to_list()]
        if ratings[facet].has_nulls() or "" in labels:
            raise refusal(_NAME, f"a rating has no label for {facet}", "Fill it in.")
        elements[facet] = list(dict.fromkeys([*labels, *settings.anchors.get(facet, ())]))
        number_of = {label: str(number) for number, label in enumerate(elements[facet], 1)}
        numbers.append([number_of[label] for label in labels])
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
        *_model_lines(elements, int(scores.max()), settings),
        "Labels=",
    ]
    for number, facet in enumerate(facets, 1):
        lines += _label_lines(facet, number, elements[facet], settings)
    return "\n".join([*lines, "Data=", *map(",".join, zip(*numbers, strict=True)), ""])
