"""What a column's name says about it."""

import re
import unicodedata
from collections.abc import Sequence


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PERSON = _set(
    "person student stud stu examinee candidate cand pupil learner respondent participant child "
    "subject subj case taker testee applicant user schueler schuler eleve alumno"
)
_NUMBER = _set("id ids no nr num number code identifier key ref")
_IDS = _set("id sid pid uid ssid sasid upn uln urn barcode matrikelnummer")
RATER = _set("rater judge marker examiner scorer reader assessor grader observer coder evaluator")
CRITERION = _set("criterion criteria trait dimension domain rubric category aspect scale skill")
FACET = CRITERION | _set("task prompt genre occasion station topic essay session")
ITEM = _set("item question itemid questionid qid q variable")
SUBTEST = _set("subtest section strand domain subscale")
SCORE = _set("score scored points correct iscorrect mark marks rating grade")
RESPONSE = _set("response resp answer ans choice option selected value")
FORM = _set("form booklet version book idbook bookid testform formid")
NAME = _set("name surname forename firstname lastname fullname vorname nachname nom prenom nombre")
LOGIN = _set("email mail username login")
PERSONAL = NAME | LOGIN | {"address"}
ITEM_KINDS = ITEM | _set("cr oe sr mc er sa frq essay task open")
_WORK = _set("essay script paper portfolio sample")
LABELS = RATER | FACET | ITEM | SUBTEST
DETAIL = NAME.union(FORM, RATER, PERSON, _IDS) | _set(
    "school schoolid idschool schule ecole escuela campus centre center district site "
    "sex gender female male girl boy itsex geschlecht sexe sexo age alter dob birth birthdate "
    "born date year month grade class classroom klasse idclass teacher room cohort group "
    "region state country county city zip postcode urban rural race ethnicity ethnic hispanic "
    "white black asian language lang ell el esl eal lep iep sped sen frl frpl fsm lunch ses "
    "gifted migrant disability accommodation accommodations accom title treatment condition "
    "email phone address status absent attempt mode term wave weight wgt comment comments "
    "note notes"
)
SUMMARY = _set(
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


def words(name: str) -> set[str]:
    """`StudentID`, `student_id` and `Student Id 2` all hold `student` and `id`."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return set(re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain).lower()))


def says(name: str, vocabulary: frozenset[str]) -> bool:
    return bool(words(name) & vocabulary)


def names_only(name: str, vocabulary: frozenset[str]) -> bool:
    """`Rater`, `rater_id` or `RaterName`, but not `rater_age` or `rater2`."""
    rest = words(name) - (_NUMBER - {"key"}) - {"name", "label", "test"}
    stems = {word if word in vocabulary else word.removesuffix("id") for word in rest}
    return bool(stems) and stems <= vocabulary and not re.search(r"\d", name)


def id_rank(name: str) -> int:
    """From 3, surely the examinee's id, down to 0."""
    own = words(name)
    joined = {re.sub(r"^id|id$", "", word) for word in own - PERSON} & PERSON
    if joined or (own & PERSON and own & _NUMBER):
        return 3
    if own and own <= _IDS | PERSON | {"test"} and own != {"test"}:
        return 2
    if own & _WORK and own & _NUMBER:
        return 1
    return int(bool(own & _IDS) and not own & ((DETAIL - _IDS) | FACET | ITEM))


def is_question(name: str) -> bool:
    """Online forms head each column with the item's own text."""
    return name.endswith("?") or len(name.split()) > 5


def family(name: str) -> str | None:
    """What numbered names such as Q1, Q2 and Q10b share."""
    stem, numbers = re.subn(r"\d+(?:[a-z](?![a-z_]))?", "#", name.lower())
    return stem if numbers else None


def series(columns: Sequence[str]) -> list[list[str]]:
    """The numbered names, by family."""
    found: dict[str | None, list[str]] = {}
    for name in columns:
        found.setdefault(family(name), []).append(name)
    return [own for stem, own in found.items() if stem and len(own) > 1]


def find(columns: Sequence[str], vocabulary: frozenset[str]) -> str | None:
    return next((name for name in columns if names_only(name, vocabulary)), None)


def are_items(labels: Sequence[str]) -> bool:
    """Most are like Q1 or `item 3`, or are a question's text."""
    return 2 * sum(is_question(n) or says(n, ITEM | {"i", "mc"}) for n in labels) > len(labels)


def are_two_way(headings: Sequence[str]) -> bool:
    """Whether names vary in two recurring parts, as R1_ideas and R2_style do."""
    parts = [tuple(re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+", name)) for name in headings]
    cuts = range(1, min(map(len, parts)))
    sizes = ((len({own[:at] for own in parts}), len({own[at:] for own in parts})) for at in cuts)
    return any(min(heads, tails) > 1 and heads * tails < 2 * len(parts) for heads, tails in sizes)


def is_detail(name: str) -> bool:
    """`age` or `school_id`, but not a criterion such as `Language` or `Group work`."""
    own = words(name) - _NUMBER
    return bool(own) and own <= DETAIL - RATER - {"language", "grade", "title", "mode"}


def is_total(name: str) -> bool:
    return says(name, SUMMARY - {"score", "raw", "overall", "subtest", "part", "section", "level"})
