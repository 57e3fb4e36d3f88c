"""How this run's numbers were made, in the words that a committee expects."""

from ...documents.document import Section, Terms
from ...documents.formats import percent
from .subject import Subject


def section(subject: Subject) -> Section:
    record, setup, facets = subject.record, subject.setup, subject.results.panel.facets
    scales = (
        f"Partial credit by {record.partial_credit}" if record.partial_credit else "Rating scale"
    )
    parts = facets if setup.scoring.parts is None else setup.scoring.parts
    error = "the model's standard error"
    if setup.scoring.band == "personal":
        error += (
            ", multiplied by PSEM / model SEM where that is above 1. PSEM is the largest of the "
            f"personal SEMs over single ratings{''.join(f', over {facet}' for facet in parts)}"
        )
    band = f"the measure plus and minus a normal quantile times {error}"
    if setup.scoring.band == "calibrated":
        band = (
            "the calibrated band, which is scoreband's own method and not a published one. It is a "
            "posterior interval that allows for variation between tasks and raters and for erratic "
            "ratings, widened where needed to hold the reported measure"
        )
    terms = {
        "Rasch model": f"{scales}, with the facets {', '.join(facets)}. Joint maximum likelihood "
        "without bias correction. Each SE takes the other measures as known.",
        "Units": f"Measure = {record.origin:g} + {record.units:g} \N{MULTIPLICATION SIGN} logit.",
        "Band": f"{percent(setup.scoring.level, 0)}: {band}. "
        "The band of a lowest or highest possible score is open on its outer side.",
        "General SEM": "The SD times the root of one minus the reliability.",
        "G-theory CSEM": f"From each examinee's own variance components, by {setup.csem.upper()}. "
        "At a cut, a CSEM of 0 gives way to the study's absolute SEM.",
        "Cuts": "The fair average carries a cut between measures and mean ratings.",
        "Missing ratings": "Left out, and never counted as low.",
        "Privacy": f"No examinee is named. Summaries of fewer than {subject.minimum} are hidden.",
        "Sources": "Huebner and Skar (2021), Practical Assessment, Research & Evaluation 26(14); "
        "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement.",
    }
    return Section("Methods", [Terms(terms)] if "scores" in subject.tables else [])
