"""What the field calls the things that change a score.

A column of a bank, an items file or anchors with one of these names is never passed over: it is
used, or it must agree with what is scored. Names are matched without case, spaces or punctuation.
"""

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["parameter", "number", "key", "word", "yes", "no", "direction", "status", "remark"]
"""How cells are read. A `parameter` column that is mostly text, such as "hard", is a note.
`yes` and `no` are flags that a true cell affirms or denies. A `status` must be one of the words
for a role, while a `remark` says nothing unless it is one."""


@dataclass(frozen=True)
class Meaning:
    """One thing that changes a score, and the column headings that can name it."""

    of: str  # what is scored, under the name that the readers give it
    called: str  # in messages
    kind: Kind
    names: str  # regular expressions, separated by spaces


# fmt: off
MEANINGS = (
    Meaning("a", "a slope", "parameter",
            r"a a1 alpha slopes? disc discr discrim discrimination"),
    Meaning("b", "a difficulty", "parameter",
            r"b beta delta xsi diff difficulty difficulties loc location thresholds? measure"
            r" logits? severity ability theta anchormeasure"),
    Meaning("b{}", "a step", "parameter",
            r"(?:b|cb|beta|delta|tau|steps?|thr|thresh|threshold|cat|category|difficulty)(\d+)"),
    Meaning("intercept", "an intercept", "parameter",
            r"intercept\d* easiness leniency"),
    Meaning("c", "a lower asymptote", "parameter",
            r"c g gamma guess guessing pseudoguessing chance pseudochance lower lowerasymptote"
            r" asymptote"),
    Meaning("upper", "an upper asymptote", "parameter",
            r"u upper upperasymptote upperasym ceiling inattention"),
    Meaning("zero", "a slip, or a further dimension", "parameter",
            r"slip slipping carelessness (?:a|alpha|slope)(?:[2-9]|\d\d)"),
    Meaning("D", "the constant D", "parameter",
            r"dconstant constantd constant scaling scalingconstant scalingfactor scaleconstant"
            r" metric"),
    Meaning("d", "an intercept, an upper asymptote or the constant D", "parameter",
            r"d"),
    Meaning("weight", "a weight", "number",
            r"w wt wgt weights? weighting weightage (?:score|scoring|point|question)weight"
            r" multiplier (?:point|score)?value worth"),
    Meaning("max_score", "the highest score", "number",
            r"points? pts marks? score (?:score|possible|total|raw)(?:points|marks) outof"
            r" (?:points|marks)(?:possible|available) (?:max|maximum)(?:score|points?|pts|marks?)?"
            r" scoremax highestscore"),
    Meaning("min_score", "the lowest score", "number",
            r"(?:min|minimum)(?:score|points?|marks?)? scoremin lowestscore"),
    Meaning("categories", "the number of score categories", "number",
            r"n?cats ncat (?:n|num|score)categories"),
    Meaning("zero", "a penalty", "number",
            r"penalty negativemarks?"),
    Meaning("key", "a key", "key",
            r"(?:answer|scoring|correct|alt|alternate|second|new|corrected)?keys?\d* ans correct"
            r" answers?\d? (?:correct|right|keyed)(?:answer|ans|option|response|choice)s?"),
    Meaning("model", "a model", "word",
            r"model type"),
    Meaning("reverse", "reverse scoring", "yes",
            r"rev (?:reversed?|negative(?:ly)?)(?:scored|scoring|coded|keyed|worded)? inverted"
            r" recode reflect(?:ed)?"),
    Meaning("reverse", "the direction of scoring", "direction",
            r"direction keying keyed polarity sign orientation"),
    Meaning("role", "a role", "status",
            r"role status use usage (?:scoring|score|operational|op)status"),
    Meaning("role", "a role", "remark",
            r"type purpose function designation state"),
    Meaning("counts", "whether it counts", "yes",
            r"op operational scored scorable counts? counted included? active live used keep"),
    Meaning("counts", "whether it counts", "no",
            r"ft fieldtest pretest pilot trial tryout experimental unscored notscored nonscored"
            r" drop dropped excluded? omit deleted? removed? retired suppress(?:ed)? ignored?"
            r" donotscore"),
    Meaning("anchor", "whether it is an anchor", "yes",
            r"anchor anchored fix fixed link linking equating equater"),
    Meaning("anchor", "whether it is an anchor", "no",
            r"free unanchored"),
    Meaning("group", "an anchored group", "word",
            r"groups grp groupid groupname groupnumber anchorgroup groupanchor"),
    Meaning("origin", "the origin of the measures", "number",
            r"umean"),
    Meaning("units", "the units of the measures", "number",
            r"uscale unit"),
)

FLAG_WORDS = {True: r"true|t|yes|y|x|1|r|a", False: r"false|f|no|n|0|-"}
REVERSED_WORDS = {
    True: r"-1?|neg|negative|r|rev|reversed?",
    False: r"\+|\+?1|pos|positive|f|forward|normal",
}
ROLE_WORDS = {  # by whether the item counts
    True: r"o|op|oper|operational|scored|counted|core|a|anchor|anchored|fixed|link|linking"
          r"|equating|1|y|yes|true",
    False: r"f|ft|eft|fieldtest|pretest|pilot|trial|tryout|seed|seeded|experimental|unscored"
           r"|notscored|nonscored|drop|dropped|excluded?|deleted?|removed|retired|rejected|inactive"
           r"|dnu|donotuse|donotscore|unanchored|0|n|no|false",
    "either": r"active|live|approved|accepted|reviewed|final|ok|ready|released|calibrated|banked"
              r"|current|new",
}
MODEL_WORDS = {
    "rasch": "rasch|1plm?", "1pl": "rasch|1plm?", "2pl": "2plm?|3plm?", "3pl": "3plm?",
    "pcm": "pcm|rasch|rsm|gpcm", "gpcm": "gpcm|gpc|gpcmirt|pcm", "grm": "grm|graded",
    "none of ours": "4plm?|3plu|nominal|nrm|sequential|tutz|ideal",
}
"""For each model, the words that its items' parameters can go by."""
# fmt: on

_BEFORE = r"(?:item|irt|rasch|is|par|param|est)?"
_AFTER = r"(?:item|par|param|parameter|est|estimate|value|flag)?"


def squashed(text: str) -> str:
    """The text's letters and digits in lower case, without anything in brackets."""
    return re.sub(r"\(.*?\)|[\W_]", "", text.casefold())


def meanings_of(heading: str) -> list[tuple[Meaning, str]]:
    """Each thing that a heading can name, with its name among what is scored, such as b2."""
    return [
        (meaning, meaning.of.format(*match.groups()))
        for meaning in MEANINGS
        if (match := re.fullmatch(_build_pattern(meaning), squashed(heading)))
    ]


def _build_pattern(meaning: Meaning) -> str:
    return f"{_BEFORE}(?:{'|'.join(meaning.names.split())}){_AFTER}"
