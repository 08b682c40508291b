import zlib

import numpy as np
import pytest
from in_process import run_trainer
from pytest import approx
from tiny_runs import prepare_tiny_run

from clients.compression import Int8Compressor, TopKCompressor, compress_with_feedback
from envs.common.errors import InputError
from fedora_flwr.reporting.run_report import build_communication_section
from strategies.protocol import decompress_arrays
from strategies.transport import serialization

HALF_PRECISION = """
class Half:
    def __init__(self, dtype):
        self.dtype = dtype

    def compress(self, vector):
        return {"values": vector.astype(self.dtype)}

    def decompress(self, payload, size):
        return payload["values"]
"""


@pytest.fixture(autouse=True)
def skip_run_report(monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)


@pytest.mark.parametrize("size", [1, 255, 256, 1000])
def test_int8_error_is_at_most_half_a_step_of_each_block(size):
    vector = np.random.default_rng(size).standard_normal(size, np.float32)
    vector[256:512] *= 1e-6
    vector[512:768] = 0
    restored = Int8Compressor().decompress(Int8Compressor().compress(vector), size)
    for start in range(0, size, 256):
        block = slice(start, start + 256)
        assert np.abs(restored - vector)[block].max() <= np.abs(vector[block]).max() / 253.9


def test_topk_rounds_the_largest_magnitudes_to_twice_the_threshold():
    compressor = TopKCompressor(0.4)
    payload = compressor.compress(np.float32([3, -43, 0, 10, -9]))
    assert compressor.decompress(payload, 5).tolist() == [0, -40, 0, 20, 0]
    assert not compressor.decompress(compressor.compress(np.zeros(5, np.float32)), 5).any()


def test_error_feedback_sends_a_small_value_once_it_has_accumulated():
    update, residual = {"w": np.float32([127, 0.2])}, {}
    compressor = Int8Compressor()
    for expected in ([127, 0], [127, 0], [127, 1], [127, 0]):
        payload, residual = compress_with_feedback(compressor, update, residual)
        assert decompress_arrays(compressor, payload, update)["w"] == approx(expected)
    assert residual["w"] == approx([0, -0.2], abs=1e-5)


def test_decompress_refuses_a_payload_that_inflates_beyond_the_model():
    codes = np.frombuffer(zlib.compress(bytes(10**6)), np.uint8)
    with pytest.raises(ValueError, match="size 11"):
        Int8Compressor().decompress({"codes": codes, "scales": np.float32([1])}, 10)


def test_compressed_runs_count_fewer_bytes_and_stay_near_the_plain_model(tmp_path, monkeypatch):
    (tmp_path / "half.py").write_text(HALF_PRECISION)
    monkeypatch.chdir(tmp_path)
    variants = {
        "plain": [],
        "int8": ["strategy.compression=int8", "strategy.compress_download=false"],
        "topk": ["strategy.compression=topk"],
        "half": ["strategy.compression=half:Half", "strategy.compression_options.dtype=float16"],
    }
    common = ("rounds=1", "training={dqn_rate: 0.005, critic_rate: 0.005, actor_rate: 0.005}")
    runs = {
        name: run_trainer(prepare_tiny_run(tmp_path / name, *common, *settings))
        for name, settings in variants.items()
    }
    up, down = (
        {name: run.read_summary()[key] for name, run in runs.items()}
        for key in ("bytes_up", "bytes_down")
    )
    assert 15 * up["topk"] < up["plain"] > 3.5 * up["int8"]
    assert up["half"] == approx(up["plain"] / 2, rel=0.05)
    assert down["topk"] < 0.35 * down["plain"] <= 0.35 * down["int8"]
    expected, actual = (runs[name].read_checkpoint().model for name in ("plain", "int8"))
    for name, array in expected.items():  # four steps of 0.005 move a weight by about 0.02
        assert actual[name] == approx(array, abs=0.025 / 254)
    upload_curve, _ = build_communication_section(runs["topk"].read_history()).figure.axes[0].lines
    assert upload_curve.get_xdata() == approx([up["topk"] / 1e6])


def test_server_drops_an_update_that_cannot_be_decompressed(tmp_path):
    def truncate_mask(site, message, reply):
        if site == 1 and "compressed" in reply.content:
            payload, arrays = serialization.unpack_reply(reply)
            arrays.compressed["mask"] = arrays.compressed["mask"][:9]
            reply.content = serialization.pack_payload(payload, arrays.to_groups())
        return reply

    directory = prepare_tiny_run(tmp_path, "rounds=1", "strategy.compression=topk")
    (entry,) = run_trainer(directory, truncate_mask).read_history()
    assert entry["left_out"] == {"site-1": "its update cannot be decompressed"}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("{compression: zip}", "not int8, topk or module:Class"),
        ("{compression: 'json:JSONDecoder'}", "`compress` and `decompress`"),
        ("{compression: topk, compression_options: {fraction: 2}}", "at most 1"),
        ("{compression: int8, compression_options: {fraction: 0.1}}", "cannot use int8"),
        ("{compression_options: {fraction: 0.1}}", "is not set"),
    ],
)
def test_prepare_refuses_a_bad_compressor(setting, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        prepare_tiny_run(tmp_path, f"strategy={setting}")
