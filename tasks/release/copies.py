"""A batch of examinees whose responses are there twice, under other ids."""

import numpy as np

from ...psychometrics.arrays import Ints
from .checks import Check, passed

RUN = 10  # examinees; single ones can be alike by chance, but not so many in the same order
CHANCE = 1e-4
SAMPLE = 5000


def find_copies(fingerprints: Ints, form: str | None = None) -> list[Check]:
    """From a 64-bit hash of each examinee's responses, in the input's order."""
    own = fingerprints[np.append(True, fingerprints[1:] != fingerprints[:-1])]
    if len(own) < 2 * RUN:
        return []
    counts = np.unique(own[:SAMPLE], return_counts=True)[1]
    alike = float((counts * (counts - 1)).sum() / counts.sum() ** 2)
    if len(own) ** 2 * alike**RUN > CHANCE:  # the test is too short to tell
        return []
    runs = np.zeros(len(own) - RUN + 1, dtype=np.uint64)
    for offset in range(RUN):
        runs = runs * np.uint64(1_000_003) + own[offset : offset + len(runs)]
    runs.sort()
    if not (repeats := int((runs[1:] == runs[:-1]).sum())):
        return [passed("copied_rows", "No run of examinees' responses is there twice.")]
    copies = repeats + RUN - 1
    finding = (
        f"About {copies:,} examinees{f' of form {form}' if form else ''} repeat the responses of "
        "earlier ones, mark for mark and in the same order."
    )
    cause, remedy = "A batch was read twice, or pasted over another.", "Export the file again."
    return [Check("copied_rows", form, "held", finding, copies, cause, remedy)]
