"""What a column's name says about it, judged by vocabularies of the words that people use."""

import re
import unicodedata
from collections.abc import Sequence


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


PERSON = _words(
    "person student stud stu examinee candidate cand pupil learner respondent participant child "
    "subject subj case taker testee applicant user schueler schuler eleve alumno"
)
_NUMBER = _words("id ids no nr num number code identifier key ref")
_IDS = _words("id sid pid uid ssid sasid upn uln urn barcode matrikelnummer")
RATER = _words("rater judge marker examiner scorer reader assessor grader observer coder evaluator")
CRITERION = _words("criterion criteria trait dimension domain rubric category aspect scale skill")
FACET = CRITERION | _words("task prompt genre occasion station topic essay session")
ITEM = _words("item question itemid questionid qid q variable")
SUBTEST = _words("subtest section strand domain subscale")
SCORE = _words("score scored points correct iscorrect mark marks rating grade")
RESPONSE = _words("response resp answer ans choice option selected value")
FORM = _words("form booklet version book idbook bookid testform formid")
NAME = _words(
    "name surname forename firstname lastname fullname vorname nachname nom prenom nombre"
)
LOGIN = _words("email mail username login")
PERSONAL = NAME | LOGIN | {"address"}
ITEM_KINDS = ITEM | _words("cr oe sr mc er sa frq essay task open")
_WORK = _words("essay script paper portfolio sample")
LABELS = RATER | FACET | ITEM | SUBTEST  # columns that say what a score is of, or who gave it
# Facts about an examinee, which are carried to the outputs and not scored.
DETAIL = NAME.union(FORM, RATER, PERSON, _IDS) | _words(
    "school schoolid idschool schule ecole escuela campus centre center district site "
    "sex gender female male girl boy itsex geschlecht sexe sexo age alter dob birth birthdate "
    "born date year month grade class classroom klasse idclass teacher room cohort group "
    "region state country county city zip postcode urban rural race ethnicity ethnic hispanic "
    "white black asian language lang ell el esl eal lep iep sped sen frl frpl fsm lunch ses "
    "gifted migrant disability accommodation accommodations accom title treatment condition "
    "email phone address status absent attempt mode term wave weight wgt comment comments "
    "note notes"
)
# Totals, timings and other figures that are worked out from the responses.
SUMMARY = _words(
    "total tot sum score raw percent pct percentile mean average avg theta scaled stanine level "
    "earned possible "
    "subtotal subtest part section pass passed overall time rt seconds duration latency timestamp"
)
TOTAL = "totals?|average|mean|median|overall|maximum|possible"
ONLY_TOTAL = rf"(?i)^((class|grand|item|points) )?(({TOTAL}|score)\W*)+(\(.*\))?$"
"""A label that is surely a summary's. One that merely holds such a word may be a person's name."""

_WHO = ("person", "student", "examinee", "candidate")
ID_HEADINGS = ("id", "item_id", *(f"{who}{mark}id" for who in _WHO for mark in ("_", "")))
"""Names that mark a header row, and the sheet that holds the data."""


def words_in(name: str) -> set[str]:
    """The lower-case words in a name: `StudentID` and `Student Id 2` both give student and id."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return set(re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain).lower()))


def mentions(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether any word of `name` is in `vocabulary`."""
    return bool(words_in(name) & vocabulary)


def means_only(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether `name` means just this: `Rater` or `rater_id`, but not `rater_age` or `rater2`."""
    rest = words_in(name) - (_NUMBER - {"key"}) - {"name", "label", "test"}
    stems = {word if word in vocabulary else word.removesuffix("id") for word in rest}
    return bool(stems) and stems <= vocabulary and not re.search(r"\d", name)


def id_rank(name: str) -> int:
    """How surely `name` is that of the examinees' id, from 0 (not at all) to 3."""
    parts = words_in(name)
    joined = {re.sub(r"^id|id$", "", word) for word in parts - PERSON} & PERSON
    if joined or (parts & PERSON and parts & _NUMBER):
        return 3
    if parts and parts <= _IDS | PERSON | {"test"} and parts != {"test"}:
        return 2
    if parts & _WORK and parts & _NUMBER:
        return 1
    return int(bool(parts & _IDS) and not parts & ((DETAIL - _IDS) | FACET | ITEM))


def is_question(name: str) -> bool:
    """Whether `name` is a question's own text, as online forms head their columns."""
    return name.endswith("?") or len(name.split()) > 5


def family(name: str) -> str | None:
    """What numbered names such as Q1, Q2 and Q10b share, or None for a name with no number."""
    stem, numbers = re.subn(r"\d+(?:[a-z](?![a-z_]))?", "#", name.lower())
    return stem if numbers else None


def group_series(columns: Sequence[str]) -> list[list[str]]:
    """Group the numbered names by family, leaving out any family of one."""
    families: dict[str | None, list[str]] = {}
    for name in columns:
        families.setdefault(family(name), []).append(name)
    return [members for stem, members in families.items() if stem and len(members) > 1]


def find_column(columns: Sequence[str], vocabulary: frozenset[str]) -> str | None:
    """The first of `columns` that `means_only` something in `vocabulary`, or None."""
    return next((name for name in columns if means_only(name, vocabulary)), None)


def are_items(labels: Sequence[str]) -> bool:
    """Whether most labels are like Q1 or `item 3`, or are a question's text."""
    return 2 * sum(is_question(n) or mentions(n, ITEM | {"i", "mc"}) for n in labels) > len(labels)


def are_two_way(headings: Sequence[str]) -> bool:
    """Whether names vary in two recurring parts, as R1_ideas and R2_style do."""
    parts = [tuple(re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+", name)) for name in headings]
    cuts = range(1, min(map(len, parts)))
    sizes = ((len({p[:cut] for p in parts}), len({p[cut:] for p in parts})) for cut in cuts)
    return any(min(heads, tails) > 1 and heads * tails < 2 * len(parts) for heads, tails in sizes)


def is_detail(name: str) -> bool:
    """Whether `name` is like `age` or `school_id`, and not a criterion such as `Language`."""
    parts = words_in(name) - _NUMBER
    return bool(parts) and parts <= DETAIL - RATER - {"language", "grade", "title", "mode"}


def is_total(name: str) -> bool:
    """Whether `name` is surely that of a total or another summary."""
    may_be_criteria = {"score", "raw", "overall", "subtest", "part", "section", "level"}
    return mentions(name, SUMMARY - may_be_criteria)
