"""Every word on a student's page, for a programme to change or translate."""

from string import Formatter

from pydantic import ValidationInfo, field_validator

from .section import Settings


class Wording(Settings):
    """[report.wording]: a text may use {name} and its default's {fields}, or be empty to omit."""

    subtitle: str = "Student report"
    introduction: str = ""
    closing: str = (
        "One test is one piece of evidence. Read this result together with other things you know "
        "about {name}."
    )
    id: str = "ID"
    run: str = "Run"

    score: str = "Score"
    band: str = "Likely range"
    level: str = "Level"
    between: str = "{lower} to {upper}"
    at_least: str = "{lower} or above"
    at_most: str = "{upper} or below"
    anywhere: str = "any score"
    key: str = "The diamond marks the score. The bar is the likely range."

    meaning_heading: str = "What this result means"
    meaning: str = (
        "No test is exact: with other questions, or on another day, the score would be a little "
        "different. The range shows where the true standing most likely lies ({range}). "
        "Ranges made this way are meant to include it {percent} times in 100."
    )
    within_level: str = "The whole range lies within {level}."
    crosses_cut: str = (
        "The range crosses the start of {level} ({cut}), so this test cannot say for sure whether "
        "that level is reached."
    )
    chance: str = "The chance of being at {level} or above is about {chance} in 100."
    wider_by_parts: str = (
        "The range is wider than usual because {name} did better on {best} than on {worst}, "
        "allowing for how hard each part is."
    )
    much_wider_by_parts: str = (
        "The range is wider than usual because {name} did much better on {best} than on {worst}, "
        "allowing for how hard each part is."
    )
    wider: str = "The range is wider than usual because the results were uneven across the test."
    pattern_chance: str = (
        "The answers to {part} look like guesses (a chance of about {chance} in 100). The score "
        "may be too low, and the range allows for that. Taking that part again would tell more."
    )
    pattern_rapid_guessing: str = (
        "The later answers to {part} look like guesses (a chance of about {chance} in 100), as "
        "when time runs short. The score may be too low, and the range allows for that."
    )
    pattern_careless: str = (
        "{name} seems to have slipped on some easier questions (a chance of about {chance} in "
        "100). The score may be too low, and the range allows for that."
    )
    pattern_uneven: str = (
        "The result on {part} is far out of line with the rest (a chance of about {chance} in "
        "100), and the range allows for that."
    )
    pattern_erratic_rater: str = (
        "One rater's marks look out of line with the others (a chance of about {chance} in 100), "
        "and the range allows for that."
    )
    whole_test: str = "the test"
    highest: str = (
        "{name} earned the highest possible score, so the test cannot show how much higher the "
        "true standing may be."
    )
    lowest: str = (
        "{name} received the lowest possible score, so the test cannot show how much lower the "
        "true standing may be."
    )

    no_score: str = "No score"
    not_attempted: str = "Too few questions were answered to give a score. This is not a low score."
    not_administered: str = "This test was not given, so there is no score."
    incomplete: str = "Part of the test has no result, so there is no overall score."
    not_scored: str = "There is not enough evidence to give a score. This is not a low score."

    raw_score: str = "Points"
    out_of: str = "{points} of {maximum}"
    percentile_rank: str = "Percentile rank"
    stanine: str = "Stanine"
    local_percentile_rank: str = "Local percentile rank"
    local_stanine: str = "Local stanine"

    profile_heading: str = "Profile"
    profile_key: str = "An area is called stronger or weaker only when the gap exceeds its error."
    strength: str = "Stronger"
    weakness: str = "Weaker"
    even: str = "In line"

    parts_heading: str = "Parts of the test"
    parts_key: str = (
        "The bar is the points earned. The upright line is what is typical at the same score."
    )
    observed: str = "Earned"
    expected: str = "Expected"

    @field_validator("*")
    @classmethod
    def _fields_are_known(cls, text: str, info: ValidationInfo) -> str:
        known = _fields(cls.model_fields[info.field_name or ""].default) | {"{name}"}
        if unknown := _fields(text) - known:
            raise ValueError(f"it can use {', '.join(sorted(known))}, but not {min(unknown)}")
        return text


def _fields(text: str) -> set[str]:
    """The {fields} in `text`, each as it is written there."""
    return {
        f"{{{name}{f'!{conversion}' * bool(conversion)}{f':{spec}' * bool(spec)}}}"
        for _, name, spec, conversion in Formatter().parse(text)
        if name is not None
    }
