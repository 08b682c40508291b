"""python -m benchmarks [NAME...] [--runs DIR]: prints a table row per measure.

Trained runs are kept in DIR, so a second call goes on where the first stopped.
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # figures are for one core

NAMES = ["default_run", "variants", "pretrained", "real_files", "blind_files", "planning"]
NAMES += ["search", "cp_sat", "live", "learner", "control", "simulator", "scaling", "readers"]
NAMES += ["deployment", "federation", "privacy", "network", "cuda"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"), metavar="DIR")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"unknown benchmark {', '.join(unknown)}")
arguments.runs.mkdir(parents=True, exist_ok=True)
for name in arguments.names or NAMES:
    print(f"\n## {name}\n\n| Measure | Result |\n|---|---|", flush=True)
    import_module(f"benchmarks.{name}").run(arguments.runs)
