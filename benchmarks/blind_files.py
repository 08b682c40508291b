"""`pretrained` on workflows from WfCommons' generator. Choose no setting by them."""

import random
from pathlib import Path

import numpy as np
from wfcommons import WorkflowGenerator
from wfcommons.wfchef import recipes

from benchmarks.common import format_scores, print_row
from benchmarks.real_files import score_files

# Every recipe, at the least of 60, 100 and 150 tasks that it can make.
TASKS = {
    "Blast": 60,
    "Bwa": 150,
    "Cycles": 100,
    "Epigenomics": 60,
    "Genome": 60,
    "Montage": 60,
    "Rnaseq": 100,
    "Seismology": 150,
    "Soykb": 100,
    "Srasearch": 60,
}


def write_workflow(name: str, directory: Path) -> Path:
    # The generator draws from the global streams.
    random.seed(0)
    np.random.seed(0)
    recipe = getattr(recipes, f"{name}Recipe").from_num_tasks(TASKS[name])
    file = directory / f"{name}.json"
    WorkflowGenerator(recipe).build_workflow().write_json(file)
    return file


def run(runs: Path) -> None:
    directory = runs / "wfcommons"
    directory.mkdir(exist_ok=True)
    scores = score_files(runs, "pretrained", [write_workflow(name, directory) for name in TASKS])
    print_row(f"{len(scores)} workflows of WfCommons' generator", format_scores(scores))
