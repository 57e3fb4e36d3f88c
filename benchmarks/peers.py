"""The other programs' calibrations: PyPI mirt 1.2.0, and R's mirt and TAM where installed."""

import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mirt
import numpy as np
from cohorts import Cohort
from scipy.special import logsumexp
from timing import best_of

warnings.simplefilter("ignore")

R_MIRT = {
    "rasch": "Rasch",
    "pcm": "Rasch",
    "2pl": "2PL",
    "3pl": "3PL",
    "gpcm": "gpcm",
    "grm": "graded",
}
TAM = {
    "rasch": "tam.mml(x, control = nodes, verbose = FALSE)",
    "pcm": "tam.mml(x, control = nodes, verbose = FALSE)",
    "2pl": "tam.mml.2pl(x, control = nodes, verbose = FALSE)",
    "gpcm": 'tam.mml.2pl(x, irtmodel = "GPCM", control = nodes, verbose = FALSE)',
}
R_SCRIPT = """
suppressMessages(library({package}))
x <- matrix(readBin("x", "integer", {cells}, size = 1), ncol = {items}, byrow = TRUE)
x[x < 0] <- NA
colnames(x) <- paste0("i", seq_len(ncol(x)))
nodes <- list(nodes = seq(-6, 6, length.out = 61))
setTimeLimit(elapsed = {limit})
seconds <- system.time(fit <- {call})[["elapsed"]]
cat(sprintf("%.12g", c(seconds, {loglik})))
"""


@dataclass(frozen=True)
class PeerFit:
    name: str
    seconds: float
    loglik: float


def pypi_fit(cohort: Cohort, **options: Any) -> Any:
    names = [{"rasch": "1PL"}.get(model, model.upper()) for model in cohort.models]
    return mirt.fit_mirt(
        cohort.theirs,
        names[0] if len(set(names)) == 1 else names,
        **{"n_quadpts": 61, "accelerate": "squarem", "compute_standard_errors": False} | options,
    )


def exact_loglik(model: Any, x: np.ndarray, mean: float = 0.0, sd: float = 1.0) -> float:
    """Of PyPI mirt's estimates, on 241 nodes. Its own figure carries its quadrature's error."""
    z = np.linspace(-7, 7, 241)
    log_joint = np.tile(-(z**2) / 2 - logsumexp(-(z**2) / 2), (len(x), 1))
    p = model.probability((mean + sd * z)[:, None])
    p = np.stack([1 - p, p], axis=-1) if p.ndim == 2 else p
    for category in range(p.shape[-1]):
        log_joint += (x == category) @ np.log(np.maximum(p[..., category], 1e-300)).T
    return float(logsumexp(log_joint, axis=1).sum())


def fastest_fit(cohort: Cohort) -> PeerFit:
    """R's programs are stopped once they have taken longer than the fastest so far."""
    seconds, fit = best_of(lambda: pypi_fit(cohort), 3 if cohort.theirs.size < 100_000 else 1)
    best = PeerFit("PyPI mirt", seconds, exact_loglik(fit.model, cohort.theirs))
    calls = {}
    if len(set(cohort.models)) == 1 and cohort.models[0] in TAM:
        calls["TAM"] = TAM[cohort.models[0]], "-fit$ic$deviance / 2"
    if set(cohort.models) <= R_MIRT.keys():
        kinds = ", ".join(f'"{R_MIRT[model]}"' for model in cohort.models)
        calls["mirt"] = f"mirt(x, 1, c({kinds}), verbose = FALSE)", "logLik(fit)"
    for package, (call, loglik) in calls.items() if shutil.which("Rscript") else ():
        sizes = {"cells": cohort.theirs.size, "items": len(cohort.models), "limit": best.seconds}
        with tempfile.TemporaryDirectory() as folder:
            cohort.theirs.astype(np.int8).tofile(Path(folder, "x"))
            Path(folder, "fit.R").write_text(
                R_SCRIPT.format(package=package, call=call, loglik=loglik, **sizes)
            )
            done = subprocess.run(
                ["Rscript", "fit.R"], cwd=folder, capture_output=True, text=True, check=False
            )
        if done.returncode == 0:
            found = PeerFit(f"R {package}", *map(float, done.stdout.split()[-2:]))
            best = min(best, found, key=lambda each: each.seconds)
        elif "time limit" not in done.stderr:
            print(f"R {package} did not run: {done.stderr.strip().splitlines()[0]}")
    return best
