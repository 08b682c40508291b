import json
import random

import numpy as np
import pytest
from graph_files import mutate_text
from pydantic import ValidationError

from envs.common.errors import InputError
from envs.readers.trace import load_trace
from envs.readers.trace_settings import TraceSettings
from fedora_flwr.installation import ROOT

EXAMPLE = ROOT / "examples" / "traces" / "warehouse_walk.csv"


@pytest.fixture
def load(tmp_path):
    def load(text, **settings):
        path = tmp_path / "trace"
        path.write_bytes(text.encode())
        defaults = (
            {} if "format" in settings else {"uplink": "up", "downlink": "down", "unit": "bit/s"}
        )
        return load_trace(TraceSettings(files=str(path), **defaults | settings), bandwidth_hz=1e6)

    return load


@pytest.fixture
def read(load):
    return lambda text, **settings: load(text, **settings).rates_bps.tolist()


def build_iperf3(rates, reverse=0, **extra):
    intervals = [{"sum": {"seconds": 1, "bits_per_second": rate}, **extra} for rate in rates]
    return {"start": {"test_start": {"reverse": reverse}}, "intervals": intervals, "end": {}}


@pytest.mark.parametrize(
    "text",
    [
        "down,up\n2000,1.5\n0,3\n",
        "\ufeffUp;Down\r\n1,5;2.000\r\n3;0\r\n;\r\n",
        'Mesure à Liège\n\nup, down\n"1,5", "2 000,0"\n# a pause\n3,0',
        'up,down,\n1.5,"2,000",\n3,0,\n',
        "up\tdown\n1.5\t2e3\n3\t0\n",
        '[{"up": 1.5, "down": 2000}, {"up": 3, "down": "0"}]',
        '{"site": "x", "samples": [{"up": 1.5, "down": 2000}, {"up": 3, "down": 0}]}',
        '{"up": [1.5, 3], "down": [2000, 0]}',
        '{"up": 1.5, "down": 2000}\r\n\r\n{"up": 3, "down": 0, "cell": {"id": 1}}',
        "Rates up and down the hill\n  up    down\n  1.5\t2000\n  3     0\n",
        "# up down\n1.5\t2000\n3\t0\n",
        "#up,down\n1.5,2000\n3,0\n",
        "#,up,down\n1,1.5,2000\n2,3,0\n",
    ],
)
def test_load_trace_reads_each_table_dialect(read, text):
    assert read(text) == [[1.5, 2000], [3, 0]]


@pytest.mark.parametrize(
    ("unit", "rate"), [("kbit/s", 3e4), ("Mbit/s", 3e7), ("kB/s", 2.4e5), ("snr_db", 9_967_226)]
)
def test_load_trace_converts_units_and_mirrors_one_column(read, unit, rate):
    # 30 dB is a ratio of 1,000, and log2(1001) = 9.967226.
    assert read("down\n30\n", unit=unit, uplink=None) == [[pytest.approx(rate)] * 2]


@pytest.mark.parametrize(
    ("missing", "rates"),
    [
        ("skip", [[2, 3]]),
        ("outage", [[0, 1], [2, 3], [4, 0]]),
        ("hold", [[2, 3], [4, 3]]),
    ],
)
def test_load_trace_applies_the_missing_setting(read, missing, rates):
    assert read("up,down\n-,1\n2,3\n4,\n", missing=missing) == rates


def test_load_trace_weights_samples_by_duration(read):
    def read_uplinks(times, **settings):
        rows = "".join(f"{time},{rate},1\n" for rate, time in enumerate(times))
        return [up for up, _ in read("t,up,down\n" + rows, **settings)]

    assert read_uplinks([3000, 0, 5, 995], duration="t") == [0, 0, 0, 3]
    assert read_uplinks([0, 0, 1, 5], time="t") == [1, 2, 2, 3]  # they last 0.5, 0.5, 4 and 2.5
    stamps = [f"2024-05-01T10:00:0{second}" for second in (0, 0, 1, 5)]
    assert read_uplinks(stamps, time="t") == [1, 2, 2, 3]
    assert read_uplinks(["0m00", "0m00", "0m01", "0m05"], time="t", time_format="%Mm%S") == [
        1,
        2,
        2,
        3,
    ]


def test_where_selects_rows(read):
    assert read("up,down,state\n1,2,D\n0,0,I\n", where={"state": "D"}) == [[1, 2]]


def test_decimal_setting_resolves_an_ambiguous_file(read):
    assert read("up;down\n1,234;5\n", decimal=",") == [[1.234, 5]]
    assert read("up;down\n1,234;5\n", decimal=".") == [[1234, 5]]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("up;down\n1,234;5\n", {}, "line 2, column 'up': '1,234' may be a fraction or thousands"),
        ("up;down\n1,5;2.5\n", {}, "line 2, column 'down': '2.5' is not a finite number"),
        ("up,down\n1,5,2,5\n", {}, "line 2: it has 4 cells, and the header has 2"),
        ("up,down\n1,2\n3", {}, "line 3: it has 1 cells"),
        ("up,down\n1,-2\n", {}, "line 2, column 'down': '-2' is a negative rate"),
        ("up,down\n1,inf\n", {}, "'inf' is not a finite number"),
        ("up,down\n1,2147483647\n", {"unit": "snr_db"}, "is not an SNR"),
        ("up,down\n1,-\n", {"missing": "error"}, "line 2, column 'down': '-' is a missing value"),
        ("up,down\n1,-\n", {}, "no sample has 'up' and 'down'"),
        ("up,dwn\n1,2\n", {}, "no column 'down'; its columns are 'up', 'dwn'"),
        ("up,down,up\n1,2,3\n", {}, "two columns called 'up'"),
        ("t,up,down\n1,1,2\nTotal,1,2\n", {}, "line 3: 'Total' is a summary"),
        ("up,down\n1,2\n#DIV/0!,2\n", {}, "line 3, column 'up': '#DIV/0!' is not a finite"),
        ("t,up,down\n50,1,1\n51,1,1\n3,1,1\n4,1,1\n", {"time": "t"}, "line 4, column 't'"),
        ("0.0 2.0\n", {}, "set `header: false`"),
        ("1 2\n3\n", {"header": False, "uplink": 1, "downlink": 2}, "line 2: it has 1 cells"),
        ("1,5\n", {"header": False, "uplink": 1, "downlink": 1}, "one number or two"),
        ('{"up": 1, "down": 2}\n{"up": -1, "down": 2}', {}, "line 2, column 'up'"),
        ("1\n2.5\n", {"format": "mahimahi"}, "line 2: '2.5' is not a whole number"),
        ("5\n3\n", {"format": "mahimahi"}, "timestamp 2 (3) is earlier"),
        ("1\n2\n3\n99999999999\n", {"format": "mahimahi"}, "the limit is 1,000,000"),
        ('{"intervals": [], "error": "refused"}', {"format": "iperf3"}, "reported 'refused'"),
        ("up,down\n", {}, "no samples"),
        ("t,up,down\n2,1,1\n1,1,1\n", {"time": "t"}, "line 3, column 't': '1' is earlier"),
        ("t,up,down\n01/02/2024,1,1\n", {"time": "t"}, "set `time_format`"),
        ('[{"up": 1, "down": true}]', {}, "sample 1, column 'down'"),
    ],
)
def test_load_trace_error_names_the_file_and_the_cell(read, tmp_path, text, settings, message):
    with pytest.raises(InputError) as caught:
        read(text, **settings)
    assert str(caught.value).startswith(f"{tmp_path / 'trace'}: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unit": "bit/s"}, "name an uplink column"),
        ({"uplink": "a"}, "give the unit"),
        ({"uplink": 0, "unit": "bit/s", "header": False}, "a position from 1"),
        ({"format": "mahimahi", "unit": "Mbit/s", "time": "t"}, "takes no time, unit"),
    ],
)
def test_trace_settings_reject_inconsistent_values(settings, message):
    with pytest.raises(ValidationError, match=message):
        TraceSettings(files="a.csv", **settings)


@pytest.mark.parametrize(
    "text",
    [
        "0,1.5,2000\n1,3,0\n",
        "sep=,\nA walk, in LTE4\n0,1\N{FULLWIDTH FULL STOP}5,2000\n1,3,0\n",
        "# recorded on a tram\n 0   1.5\t2000\n\n 1   3   0\n",
        "0\t\t1.5\t2000\n1\t\t3\t0\n",
        "0;1,5;2000\n1;3;0\n",
        "0 1,5 2000\n1 3 0\n",
        "2024-01-01 10:00:00,1.5,2000\n2024-01-01 10:00:01,3,0\n",
        "[[0, 1.5, 2000], [1, 3, 0]]",
    ],
)
def test_load_trace_selects_columns_by_position(read, text):
    assert read(text, header=False, time=1, uplink=2, downlink=3) == [[1.5, 2000], [3, 0]]


@pytest.mark.parametrize(
    ("times", "note"),
    [([0, 1, 500, 501], "break"), ([0, 900, 901, 1900], None), ([5, 6, 4, 5], "steps back")],
)
def test_sample_before_a_time_jump_lasts_the_usual_interval(load, times, note):
    text = "t,up,down\n" + "".join(f"{time},{rate},1\n" for rate, time in enumerate(times))
    trace = load(text, time="t")
    assert trace.rates_bps[:, 0].tolist() == ([0, 1, 2, 3] if note else [0, 2, 2, 3])
    assert [note in each for each in trace.notes[1:]] == [True] * bool(note)


def test_max_gap_keeps_a_long_sample(read):
    text = "t,up,down\n0,1,1\n1,2,2\n500,3,3\n"
    assert [up for up, _ in read(text, time="t", max_gap=1000)] == [2, 2, 3]


@pytest.mark.parametrize("value", [10, 10.0, "10", "1e1"])
def test_where_compares_numbers_and_precedes_every_check(read, value):
    text = "m,t,up,down\n10.0,7,1,2\n40,x,-1,oops\n40,0\n010,8,3,4\nten,0,5,6\n"
    assert read(text, time="t", where={"m": value}) == [[1, 2], [3, 4]]


def test_where_gives_no_sample_the_time_of_excluded_rows(read):
    rows = "".join(f"{time},{time},1,{state}\n" for time, state in enumerate("DDIIIIDD"))
    rates = read("t,up,down,state\n" + rows, time="t", where={"state": "D"})
    assert [up for up, _ in rates] == [0, 1, 6, 7]


@pytest.mark.parametrize(
    ("times_ms", "rates_mbps"),
    [
        ([1], [12]),
        ([12], [1]),
        (range(10), [12]),
        (range(70, 90), [12]),
        ([2, 2, 4, 4], [12]),
        ([*range(1, 1001), *range(2002, 3001, 2)], [12, 0, 6]),
    ],
)
def test_mahimahi_counts_packets_per_second(read, times_ms, rates_mbps):
    rates = read("".join(f"{time}\r\n" for time in times_ms), format="mahimahi")
    np.testing.assert_allclose(rates, [[rate * 1e6] * 2 for rate in rates_mbps])


def test_mahimahi_takes_directions_from_file_suffixes(tmp_path):
    (tmp_path / "lte.up").write_text("12\n")
    (tmp_path / "lte.down").write_text("1\n")
    trace = load_trace(TraceSettings(files=str(tmp_path), format="mahimahi"), 1e6)
    np.testing.assert_allclose(trace.rates_bps, [[1e6, 12e6]])


def test_iperf3_separates_directions_and_skips_omitted_intervals(read):
    upload, download = build_iperf3([99, 1, 2]), build_iperf3([7, 8], reverse=1)
    upload["intervals"][0]["sum"]["omitted"] = True
    assert read(json.dumps(upload), format="iperf3") == [[1, 1], [2, 2]]
    appended = json.dumps(upload, indent=1) + json.dumps(download, indent=1)
    assert read(appended, format="iperf3") == [[1, 7], [2, 8]]
    (interval,) = build_iperf3([3], sum_bidir_reverse={"bits_per_second": 4})["intervals"]
    events = [{"event": "start", "data": {}}, {"event": "interval", "data": interval}]
    assert read("\n".join(map(json.dumps, events)), format="iperf3") == [[3, 4]]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("1\n2\n2\n1500\n2100\n", {"format": "mahimahi"}),
        (json.dumps(build_iperf3([1e6, 2e6])), {"format": "iperf3"}),
        ('{"t": 0, "up": 1, "down": 2}\n{"t": 1, "up": 3, "down": 4}\n', {"time": "t"}),
        ("# t up down\n0 1 2\n1 3 4\n2 5 6\n", {"time": "t"}),
        (
            "0 1 a\n1 3 a\n2 5 b\n",
            {"header": False, "time": 1, "uplink": 2, "downlink": 2, "where": {3: "a"}},
        ),
    ],
)
def test_mutated_trace_is_rejected_or_valid(read, text, settings):
    rejected_count = 0
    for seed in range(200):
        try:
            rates = np.array(read(mutate_text(random.Random(seed), text), **settings))
        except InputError as error:
            assert "\n" not in str(error)
            rejected_count += 1
        else:
            assert len(rates) and np.isfinite(rates).all() and (rates >= 0).all()
    assert 50 < rejected_count < 200


def test_load_trace_notes_missing_values_in_the_example():
    settings = TraceSettings(files=str(EXAMPLE), uplink="uplink_mbps", unit="Mbit/s", time="time_s")
    trace = load_trace(settings, 2e6)
    assert trace.rates_bps.shape == (59, 2)
    assert (trace.rates_bps[:, 0] == 0).sum() == 3
    assert "Samples with a missing value (1) are left out." in trace.notes


@pytest.mark.parametrize("dialect", ["csv", "european", "json"])
def test_mutated_table_is_rejected_or_valid(read, dialect):
    rejected_count = 0
    for seed in range(60):
        rng = random.Random(seed)
        rates = [[rng.randrange(10**6) / 4 for _ in range(2)] for _ in range(rng.randint(1, 9))]
        text = "up,down\n" + "".join(f"{up},{down}\n" for up, down in rates)
        if dialect == "european":
            text = text.replace(",", ";").replace(".", ",")
        elif dialect == "json":
            text = json.dumps([{"up": up, "down": down} for up, down in rates])
        assert read(text) == rates
        index = rng.randrange(len(text))
        try:
            damaged = np.array(read(text[:index] + rng.choice('-e,;."\n[x') + text[index + 1 :]))
        except InputError:
            rejected_count += 1
        else:
            assert np.isfinite(damaged).all() and (damaged >= 0).all()
    assert rejected_count > 30
