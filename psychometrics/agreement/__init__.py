"""Classical rater agreement: rater pairs, alpha, intraclass correlations and the general SEM."""

from .pairs import RaterPairs, rater_pairs
from .reliability import RELIABILITIES, Intraclass, RaterAgreement, general_sem, rater_agreement

__all__ = [
    "RELIABILITIES",
    "Intraclass",
    "RaterAgreement",
    "RaterPairs",
    "general_sem",
    "rater_agreement",
    "rater_pairs",
]
