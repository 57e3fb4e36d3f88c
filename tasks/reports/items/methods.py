"""How this run's numbers were made, in the words that a committee expects."""

from ....schemas.study.items import Policy
from ..document import Section, Terms
from ..formats import percent, words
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
    "personal": "the personal standard error: the model's, multiplied by PSEM / IRT SEM where "
    "that is above 1. PSEM is the larger of the item-level and subtest-level estimates",
    "model": "the model's standard error",
}
TREATMENTS = {"wrong": "wrong", "ignore": "ignored"}


def section(subject: Subject) -> Section:
    setup = subject.setup
    scoring, scale = setup.scoring, setup.scale
    used = subject.items["model"].drop_nulls().unique(maintain_order=True)
    metrics = sorted({f"{item.D:g}" for item in subject.parameters.values()})
    calibrated = any(battery.calibration for battery in subject.results.batteries)
    states = [
        f"{words(state)}: {TREATMENTS[policy.calibration]} in calibration, "
        f"{TREATMENTS[policy.scoring]} in scoring."
        for state, policy in setup.missing
        if isinstance(policy, Policy)
    ]
    band = BANDS.get(scoring.band, f"the {scoring.band} standard error")
    terms = {
        "Model": words(", ".join(MODELS[model] for model in used))
        + f"; D = {', '.join(metrics)}" * bool(metrics)
        + ".",
        "Item parameters": "Marginal maximum likelihood, with any items from the bank held fixed."
        if calibrated
        else "From the bank.",
        "Missing responses": " ".join([*states, "An item not administered is never wrong."]),
        "Ability": f"{THETAS[scoring.theta]}.",
        "Band": f"{percent(scoring.level, 0)}: theta plus and minus a normal quantile times "
        f"{band}. The band of a zero or perfect score runs to the end of the scale.",
        "Flags": f"Each is set to catch {percent(scoring.false_alarm_rate)} of examinees who "
        "answer as the model expects.",
    }
    if scale:
        terms["Scale"] = (
            f"{scale.slope:g} \N{MULTIPLICATION SIGN} theta + {scale.intercept:g}, rounded with "
            "halves away from zero, kept within the scale's ends, and then classified."
        )
    terms["Privacy"] = (
        f"No examinee is named. Summaries of fewer than {subject.minimum} examinees are hidden."
    )
    terms["Source"] = "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement."
    return Section("Methods", [Terms(terms)])
