"""CPU time and peak memory of each reader, for ten times the tasks or the samples."""

import json
import random
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import print_row
from benchmarks.graph_writers import WRITERS
from envs.model.application import Application, Item, Task
from envs.readers import load_applications
from envs.readers.trace import load_trace
from envs.readers.trace_settings import TraceSettings

SIZES = (1_000, 10_000)
TRACE_WRITERS: dict[str, Callable[[int], str]] = {
    "table": lambda count: "".join(f"{index} {index % 50}\n" for index in range(count)),
    "mahimahi": lambda count: "".join(f"{index + 1}\n" for index in range(count)),
    "iperf3": lambda count: json.dumps({"intervals": [{"sum": {"bits_per_second": 1e7}}] * count}),
}
TABLE_SETTINGS = {"header": False, "time": 1, "downlink": 2, "unit": "Mbit/s"}


def generate_application(task_count: int) -> Application:
    """Each task reads from two random earlier ones."""
    rng, tasks, items = random.Random(0), [], []
    for index in range(task_count):
        name, after = f"t{index}", [f"t{i}" for i in rng.sample(range(index), min(index, 2))]
        tasks.append(Task(name, rng.randrange(1, 10**4), tuple(after)))
        items += [Item(f"{each}->{name}", rng.randrange(10**6), each, (name,)) for each in after]
    return Application("graph", tuple(tasks), tuple(items))


def measure_cpu_s(read: Callable[[], object], call_count: int) -> float:
    start_s = time.process_time()
    for _ in range(call_count):
        read()
    return (time.process_time() - start_s) / call_count


def measure_peak_bytes(read: Callable[[], object]) -> int:
    """Of what Python allocates, which leaves out Graphviz's own copy of a graph."""
    tracemalloc.start()
    read()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def print_scaling(name: str, path: Path, texts: list[str], read: Callable[[], object]) -> None:
    """The small file is read ten times, so that both timings are as exposed to other load."""
    path.write_text(texts[0], encoding="utf-8")
    read()  # imports, and builds the validators
    small_bytes, small_s = measure_peak_bytes(read), measure_cpu_s(read, 10)
    path.write_text(texts[1], encoding="utf-8")
    large_s, large_bytes = measure_cpu_s(read, 1), measure_peak_bytes(read)
    print_row(
        f"{name}, {SIZES[1]:,} against {SIZES[0]:,}",
        f"{large_s * 1e3:,.0f} ms ({large_s / small_s:.1f} x); "
        f"{large_bytes / 1e6:.1f} MB ({large_bytes / small_bytes:.1f} x)",
    )


def run(runs: Path) -> None:
    path, applications = runs / "reader-input", [generate_application(size) for size in SIZES]
    for name, write in WRITERS.items():
        texts = [write(application) for application in applications]
        print_scaling(name, path, texts, partial(load_applications, [path]))
    for name, write_trace in TRACE_WRITERS.items():
        settings = {"files": str(path), "format": name} | (
            TABLE_SETTINGS if name == "table" else {}
        )
        read = partial(load_trace, TraceSettings.model_validate(settings), 2e6)
        print_scaling(f"{name} trace", path, [write_trace(size) for size in SIZES], read)
    path.unlink()
