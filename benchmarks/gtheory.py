"""G theory beside lme4, on simulated ratings.

Run `python benchmarks/gtheory.py`, with Rscript and lme4 on PATH, and one BLAS thread on each side
(OPENBLAS_NUM_THREADS=1). Neither side's time includes start-up or reading the data.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scoreband.psychometrics.gtheory import conditional_sems, g_study, person_study
from timing import best_of, report

PEER_PERSONS = 200
Facets = dict[str, np.ndarray]

STUDY = """
seconds <- system.time(fit <- lmer(score ~ (1|person) + (1|task) + (1|rater) + (1|person:task)
  + (1|person:rater) + (1|task:rater), d))[["elapsed"]]
v <- as.data.frame(VarCorr(fit))
order <- c("person", "task", "rater", "person:task", "person:rater", "task:rater", "Residual")
cat(sprintf("%.12g", c(seconds, REMLcrit(fit), v$vcov[match(order, v$grp)])))
"""
PERSONS = """
seconds <- system.time(csem <- sapply(split(d, d$person), function(own) {
  v <- as.data.frame(VarCorr(suppressMessages(lmer(score ~ (1|task) + (1|rater), own))))
  sqrt(sum(v$vcov / c(task = 2, rater = 8, Residual = 16)[v$grp]))
}))[["elapsed"]]
cat(sprintf("%.12g", c(seconds, csem)))
"""


def simulate(persons: int, pool: int, per_script: int) -> tuple[np.ndarray, Facets]:
    """Two tasks, each read by `per_script` raters, with the components of Huebner & Skar."""
    generator = np.random.default_rng(1)
    steps = generator.integers(1, pool // per_script + 1, (2 * persons, per_script))
    rater = (
        (steps.cumsum(axis=1) + generator.integers(pool, size=(2 * persons, 1))) % pool
    ).ravel()
    person, task = np.divmod(np.arange(len(rater)) // per_script, 2)
    effects = [
        (person, 18.19),
        (task, 0.68),
        (rater, 0.79),
        (person * 2 + task, 2.78),
        (person * pool + rater, 0.46),
        (rater * 2 + task, 0.33),
        (np.arange(len(rater)), 4.80),
    ]
    scores = np.full(len(rater), 17.0)
    for labels, variance in effects:
        levels, level = np.unique(labels, return_inverse=True)
        scores += generator.normal(0, variance**0.5, len(levels))[level]
    return scores.round(), {"person": person, "task": task, "rater": rater}


def lme4(script: str, scores: np.ndarray, facets: Facets) -> np.ndarray:
    """Run an R script on the data frame `d`, and read the numbers that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        table = np.column_stack([*facets.values(), scores])
        np.savetxt(
            Path(folder, "d.txt"), table, "%d", header="person task rater score", comments=""
        )
        setup = 'library(lme4); d <- read.table("d.txt", TRUE); d[1:3] <- lapply(d[1:3], factor)'
        Path(folder, "fit.R").write_text(setup + script)
        printed = subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True)
    return np.array(printed.split(), dtype=float)


def main() -> None:
    if not shutil.which("Rscript"):
        sys.exit("This benchmark needs Rscript on PATH, with lme4 installed.")
    data = simulate(20_000, 200, 2)
    ours, study = best_of(lambda: g_study(*data))
    peer, criterion, *variances = lme4(STUDY, *data)
    agreement = (
        f"components within {np.abs(study.variance - variances).max():.1g}; "
        f"our REML criterion less lme4's {study.reml_criterion - criterion:.1g}"
    )
    report("REML G study, 20,000 x 2 x 2 of 200 (lme4)", ours, peer, 10, agreement)

    scores, facets = simulate(20_000, 8, 8)
    ours, sems = best_of(lambda: conditional_sems(person_study(scores, facets)))
    some = facets["person"] < PEER_PERSONS
    peer, *csems = lme4(PERSONS, scores[some], {f: labels[some] for f, labels in facets.items()})
    agreement = f"CSEMs within {np.abs(sems.absolute[:PEER_PERSONS] - csems).max():.1g}"
    what = f"CSEMs, 20,000 x 2 x 8 (lmer per person, scaled up from {PEER_PERSONS})"
    report(what, ours, peer * 20_000 / PEER_PERSONS, 1000, agreement)

    seconds, _ = best_of(lambda: conditional_sems(person_study(*data)))
    print(f"CSEMs, 20,000 x 2 x 2 of 200: {seconds:.2g} s")
    large = simulate(36_000, 11_000, 2)
    seconds, study = best_of(lambda: g_study(*large), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"REML G study, 36,000 x 2 x 2 of 11,000: {seconds:.2g} s, peak {megabytes:.0f} MB, "
        f"{'converged' if study.converged else 'NOT CONVERGED'}"
    )


if __name__ == "__main__":
    main()
