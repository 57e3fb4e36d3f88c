"""How this run's numbers were made, in the words that a committee expects."""

from ....schemas.study.items import Policy
from ...documents.document import Section, Terms
from ...documents.formats import percent, words
from .bank_sections import METHODS
from .subject import Subject

MODELS = {
    "rasch": "Rasch",
    "1pl": "one-parameter logistic",
    "2pl": "two-parameter logistic",
    "3pl": "three-parameter logistic",
    "pcm": "partial credit",
    "gpcm": "generalised partial credit",
    "grm": "graded response",
}
THETAS = {
    "wle": "Warm's weighted likelihood estimate",
    "ml": "Maximum likelihood",
    "eap": "The posterior mean (EAP)",
    "map": "The posterior mode (MAP)",
}
BANDS = {
    "personal": "theta plus and minus a normal quantile times the personal standard error: the "
    "model's, multiplied by PSEM / IRT SEM where that is above 1. PSEM is the larger of the "
    "item-level and subtest-level estimates",
    "model": "theta plus and minus a normal quantile times the model's standard error",
    "calibrated": "the calibrated band, which is scoreband's own method and not a published one. "
    "It is a posterior interval that allows for variation between subtests, guessing and careless "
    "errors, widened where needed to hold the reported score",
}
STATES = {"multiple": "Multiple marks"}
TREATMENTS = {"wrong": "wrong", "ignore": "ignored"}


def section(subject: Subject) -> Section:
    setup = subject.setup
    scoring, scale = setup.scoring, setup.scale
    used = subject.items["model"].drop_nulls().unique(maintain_order=True)
    metrics = sorted({f"{item.D:g}" for item in subject.parameters.values()})
    calibrated = any(battery.calibration for battery in subject.results.batteries)
    states = [
        f"{STATES.get(state, words(state))}: {TREATMENTS[policy.calibration]} in calibration, "
        f"{TREATMENTS[policy.scoring]} in scoring."
        for state, policy in setup.missing
        if isinstance(policy, Policy)
    ]
    band = BANDS[scoring.band]
    link = "with any items from the bank held fixed"
    if setup.link in METHODS:
        link = f"with new items carried onto the bank's scale by the {METHODS[setup.link]} method"
    basis = "the raw score" if scoring.by_raw_score else "the pattern of answers"
    ability = f"{THETAS[scoring.theta]}, from {basis}."
    if setup.has_supplied_table:
        ability = "From the raw score, by the programme's own table."
    model = words(", ".join(MODELS[name] for name in used))
    if metrics:
        model += f"; D = {', '.join(metrics)}"
    parameters = f"Marginal maximum likelihood, {link}." if calibrated else "From the bank."
    terms = {
        "Model": f"{model}.",
        "Item parameters": parameters,
        "Missing responses": " ".join([*states, "An item not administered is never wrong."]),
        "Ability": ability,
        "Band": f"{percent(scoring.level, 0)}: {band}. "
        "The band of a zero or perfect score runs to the end of the scale.",
        "Flags": f"Each is set to catch {percent(scoring.false_alarm_rate)} of examinees who "
        "answer as the model expects.",
    }
    if scale:
        terms["Scale"] = (
            f"{scale.slope:g} \N{MULTIPLICATION SIGN} theta + {scale.intercept:g}, rounded with "
            "halves away from zero, kept within the scale's ends, and then classified."
        )
    if len(subject.results.batteries) > 1:
        terms["Composite"] = (
            "The weighted mean of the batteries' thetas. Its personal error is the larger of "
            "theirs combined and of the spread between them."
        )
    terms["Privacy"] = (
        f"No examinee is named. Summaries of fewer than {subject.minimum} examinees are hidden."
    )
    terms["Source"] = "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement."
    return Section("Methods", [Terms(terms)])
