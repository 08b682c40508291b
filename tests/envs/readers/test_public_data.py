"""Public graphs and traces, if a copy exists beside the checkout. Counts come from the text."""

import json
import re

import numpy as np
import pytest

from envs.common.errors import InputError
from envs.readers import find_files, read_application
from envs.readers.trace import load_trace
from envs.readers.trace_settings import TraceSettings
from envs.readers.units import UnitSettings
from fedora_flwr.installation import ROOT

DATA = ROOT.parent / "shared" / "data"
REFUSED = {"n20_native.txt": "DOT output is needed", "Epigenomics_997.xml": "runtimes in 57 of"}

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"there is no {DATA}")


def count_dagbench(text):
    graph = json.loads(text)["task_graph"]
    return len(graph["tasks"]), len({(e["source"], e["target"]) for e in graph["dependencies"]})


def count_wfformat(text):
    tasks = json.loads(text)["workflow"]["specification"]["tasks"]
    return len(tasks), sum(len(set(task["parents"])) for task in tasks)


def count_dax(text):
    children = re.findall(r'<child ref="(.*?)">(.*?)</child>', text, re.DOTALL)
    edges = {(child, ref) for child, body in children for ref in re.findall('ref="(.*?)"', body)}
    return text.count("<job "), len(edges)


def count_dot(text):
    return text.count("alpha="), len(set(re.findall(r"\d+ -> \d+", text)))


@pytest.mark.parametrize(
    ("directory", "count_graph"),
    [
        ("dagbench", count_dagbench),
        ("wfinstances", count_wfformat),
        ("pegasus_dax", count_dax),
        ("daggen", count_dot),
    ],
)
def test_public_graphs_load_with_the_counts_in_their_text(directory, count_graph):
    for path in find_files(DATA / directory):
        if path.name in REFUSED:
            with pytest.raises(InputError, match=REFUSED[path.name]):
                read_application(path)
            continue
        loaded = read_application(path, UnitSettings(scale="paper"))
        assert (loaded.tasks, loaded.dependencies) == count_graph(path.read_text("utf-8")), path
        assert loaded.application.total_cycles / loaded.tasks == pytest.approx(5.05e7), path


def test_4g_traces_keep_their_time_weighted_mean():
    for path in find_files(DATA / "sabre_4g"):
        samples = json.loads(path.read_text())
        settings = TraceSettings(
            files=str(path), downlink="bandwidth_kbps", unit="kbit/s", duration="duration_ms"
        )
        rates = load_trace(settings, 2e6).rates_bps
        mean = np.average(
            [sample["bandwidth_kbps"] * 1e3 for sample in samples],
            weights=[sample["duration_ms"] for sample in samples],
        )
        assert rates.shape == (len(samples), 2)
        assert rates.mean() == pytest.approx(mean, rel=0.01)


@pytest.mark.parametrize(
    "columns",
    [
        {"uplink": "UL_bitrate", "downlink": "DL_bitrate", "unit": "kbit/s"},
        {"downlink": "SNR", "unit": "snr_db", "missing": "outage"},
    ],
)
def test_5g_traces_keep_every_sample(columns):
    for path in find_files(DATA / "ucc_5g"):
        settings = TraceSettings(
            files=str(path), time="Timestamp", time_format="%Y.%m.%d_%H.%M.%S", **columns
        )
        assert len(load_trace(settings, 2e6).rates_bps) == len(path.read_text().splitlines()) - 1


def list_cases(kind):
    path = DATA.parent / "cases" / "cases.tsv"
    rows = [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []
    return [pytest.param(path.parent / row[0], row[2], id=row[0]) for row in rows if row[1] == kind]


@pytest.mark.parametrize(("path", "expected"), list_cases("graph"))
def test_sample_graphs_have_the_listed_counts(path, expected):
    units = UnitSettings()
    if message := re.search("TGFF|workload.units.default_task_cycles", expected):
        with pytest.raises(InputError, match=message[0]):
            read_application(path)
        units = UnitSettings(default_task_cycles=1)
    if path.suffix != ".tgff":
        loaded = read_application(path, units)
        assert f"tasks={loaded.tasks} dependencies={loaded.dependencies}" in expected


@pytest.mark.parametrize(("path", "expected"), list_cases("trace"))
def test_sample_traces_have_the_listed_means(path, expected):
    description, _, settings = expected.partition("; channel.trace: ")
    trace = load_trace(TraceSettings(files=str(path), **json.loads(settings)), 2e6)
    mean, mega = re.search(r"(\S+) (M?)bit/s", description).groups()
    tolerance = 0.02 if "near" in description else 1e-9
    assert trace.rates_bps.mean() == pytest.approx(float(mean) * (1e6 if mega else 1), tolerance)
    if count := re.match(r"(\d+) samples", description):
        assert len(trace.rates_bps) == int(count[1])
    assert ("note" in description) == any("usual interval" in note for note in trace.notes)
