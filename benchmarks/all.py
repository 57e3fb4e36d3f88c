"""Every speed benchmark in turn, each in a process of its own. It takes about 25 minutes."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "calibration.py",
    "scoring.py",
    "facets.py",
    "facets.py --sparse",
    "gtheory.py",
    "reading.py",
    "whole_run.py",
    "rerun.py",
    "reports.py default",
    "reports.py students",
    "commands.py",
)

if __name__ == "__main__":
    failed = []
    for benchmark in BENCHMARKS:
        print(f"\n## {benchmark}\n", flush=True)
        if subprocess.call([sys.executable, *benchmark.split()], cwd=Path(__file__).parent):
            failed.append(benchmark)
    sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
