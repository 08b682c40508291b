import random

import numpy as np
import pytest

from envs.common.errors import InputError
from envs.model.application import Application, Task
from envs.plotting.gantt import (
    PALETTE,
    RESERVED_COLOUR,
    build_gantt_figure,
    draw_gantt,
    render_gantt,
    stack_spans,
)
from envs.plotting.graph import build_application_figure, draw_application
from envs.readers import read_application
from fedora_flwr.installation import ROOT

ROBOT = ROOT / "examples" / "applications" / "warehouse_robot.json"
INVALID_MATHTEXT = r"$\nosuch{$"  # raises if matplotlib parses it as mathtext


def build_device(name, on, **overrides):
    task = {"name": INVALID_MATHTEXT, "on": on, "share": 0.5, "start_s": 1.0, "finish_s": 2.0}
    return {
        "name": name,
        "delay_s": 2.0,
        "energy_j": 0.1,
        "tasks": [task],
        "transfers": [],
    } | overrides


UPLOAD = {"data": "frame", "direction": "up", "server": "edge", "start_s": 0.0, "finish_s": 1.0}
PLAN = {
    "scenario": INVALID_MATHTEXT,
    "cost": 1.0,
    "servers": [
        {"name": "edge", "cpu_hz": 2e9, "reserved": [{"start_s": 0, "finish_s": 0.5, "share": 1}]}
    ],
    "devices": [
        build_device("温度", "local", deadline_s=1.5, meets_deadline=False),
        build_device(INVALID_MATHTEXT, "edge", transfers=[UPLOAD]),
    ],
}


def list_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_build_gantt_figure_labels_devices_servers_and_bars():
    labels = list_texts(build_gantt_figure(PLAN))
    assert {"温度", "edge", "frame", "reserved", INVALID_MATHTEXT} <= set(labels)
    assert labels.count("misses deadline") == 1


def test_render_gantt_maps_time_to_position_and_share_to_height():
    image = render_gantt(PLAN)
    assert image.dtype == np.uint8 and image.shape[2] == 3
    axes = build_gantt_figure(PLAN).axes[0]

    def measure_height(time_s, colour):
        column = image[:, int(axes.transData.transform((time_s, 0))[0])]
        below_heading = column[int(len(image) - axes.bbox.y1) :]
        return (np.abs(below_heading / 255 - colour).max(axis=1) < 0.01).sum()

    assert measure_height(1.1, PALETTE[0]) > 20
    assert measure_height(0.9, PALETTE[0]) == measure_height(0.9, PALETTE[1]) == 0
    assert measure_height(1.1, PALETTE[1]) == pytest.approx(
        measure_height(0.1, RESERVED_COLOUR) / 2, abs=2
    )


def test_stack_spans_leaves_no_overlap_or_gap():
    rng = random.Random(0)
    starts = [rng.randrange(20) for _ in range(40)]
    spans = [(start, start + rng.randrange(5), rng.randint(1, 4)) for start in starts]
    segments = stack_spans(spans)
    for time in np.arange(0.5, 25):
        active_segments = sorted(
            (offset, share)
            for (_, _, share), span_segments in zip(spans, segments, strict=True)
            for start, finish, offset in span_segments
            if start < time < finish
        )
        top = 0
        for offset, share in active_segments:
            assert offset == top
            top += share
        assert top == sum(share for start, finish, share in spans if start < time < finish)


def test_build_application_figure_labels_names_cycles_and_bytes(tmp_path, capfd):
    application = read_application(ROBOT).application
    labels = list_texts(build_application_figure(application))
    assert "update-map\n60 Mcycles\ninput 90 kB\nresult 90 kB" in labels
    assert "240 kB" in labels
    draw_application(
        Application(INVALID_MATHTEXT, (Task(INVALID_MATHTEXT, 0),)), tmp_path / "graph.png"
    )
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert capfd.readouterr().out == ""


def test_build_application_figure_uses_scatter_plot_for_large_graph():
    tasks = tuple(Task(str(n), n, (str(n // 2),) if n > 1 else ()) for n in range(1, 1024))
    edges, dots = build_application_figure(Application("tree", tasks)).axes[0].collections
    assert len(edges.get_segments()) == 1022
    assert len(np.unique(dots.get_offsets(), axis=0)) == 1023


@pytest.mark.parametrize("name", ["plan.txt", "absent/plan.svg", "directory.svg"])
def test_draw_gantt_leaves_no_file_on_write_error(tmp_path, name):
    (tmp_path / "directory.svg").mkdir()
    with pytest.raises(InputError, match=name):
        draw_gantt(PLAN, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["directory.svg"]


def test_gantt_scales_a_cloud_to_its_peak_and_draws_the_backhaul_and_the_cell():
    forward = {"data": "sent", "source": "edge", "target": "cloud", "start_s": 0.2, "finish_s": 1.0}
    devices = [build_device(name, "cloud", backhaul_transfers=[]) for name in "abc"]
    devices[0] |= {"transfers": [UPLOAD], "backhaul_transfers": [forward]}
    cloud = {"name": "cloud", "cloud": True, "backhaul_bps": 2e8, "backhaul_latency_s": 0.025}
    plan = {"subchannels": 2, "servers": [{"name": "edge"}, cloud], "devices": devices}
    texts = list_texts(build_gantt_figure(plan))
    assert {"150%", "200 Mbit/s, 25 ms", "subchannels: 2"} <= set(texts)
    assert (texts.count("sent"), texts.count("frame")) == (2, 2)
