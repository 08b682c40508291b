"""What a site adds to a secure sum, and the mean that the server reads from that sum."""

from typing import NamedTuple

import numpy as np

from strategies.privacy.fixed_point import FixedPointFormat
from strategies.protocol import Arrays, Metrics, Parameters, Reply

type Layout = dict[str, list[str]]  # metric names by policy; public, and the same at every site

UPDATE_FORMAT = FixedPointFormat(digit_count=2, step=2.0**-24)
STATISTICS_FORMAT = FixedPointFormat(digit_count=4, step=2.0**-48)  # buffers and scores
# Other metrics, such as the share of each server, have names that depend on the site.
SUMMED_METRICS = (
    *("cost", "composite", "delay_s", "delay_p95_s", "energy_j", "completion_rate", "return"),
)
MODEL_KEY = ""  # in a layout, beside the names of the baselines


class Mean(NamedTuple):
    model: Parameters
    reply: Reply  # as if every site had scored the mean on an equal share of the episodes


def flatten_arrays(arrays: Arrays) -> np.ndarray:
    """One float64 vector, in the order of the names."""
    return np.concatenate([np.zeros(0), *(arrays[name].ravel() for name in sorted(arrays))])


def unflatten_arrays(vector: np.ndarray, template: Arrays) -> Arrays:
    """Return arrays with the names, shapes and types of `template`."""
    arrays, start = {}, 0
    for name, array in sorted(template.items()):
        arrays[name] = vector[start : start + array.size].reshape(array.shape).astype(array.dtype)
        start += array.size
    return arrays


def encode_contribution(
    weight: float, update: np.ndarray, buffers: Arrays, reply: Reply
) -> tuple[np.ndarray, Layout]:
    """The digits of [w (y - x), w, w buffers, then per policy: episodes, episodes * metrics]."""
    policies = dict(reply.baselines[0]) if reply.baselines else {}
    policies |= {MODEL_KEY: reply.scores[0]} if reply.scores else {}
    layout = {
        key: [n for n in SUMMED_METRICS if n in each] for key, each in sorted(policies.items())
    }
    statistics = [weight, *(weight * flatten_arrays(buffers))]
    for key, names in layout.items():
        episodes = policies[key]["episodes"]
        statistics += [episodes, *(episodes * policies[key][name] for name in names)]
    digits = (
        UPDATE_FORMAT.encode_values(weight * update),
        STATISTICS_FORMAT.encode_values(np.array(statistics, float)),
    )
    return np.concatenate(digits), layout


def count_digits(model: Parameters, layout: Layout) -> tuple[int, int]:
    """In the update and in the statistics. `model` has the arrays that the sites upload."""
    update_size, buffer_size = (flatten_arrays(each).size for each in (model.shared, model.buffers))
    statistics_size = 1 + buffer_size + sum(1 + len(names) for names in layout.values())
    return UPDATE_FORMAT.digit_count * update_size, STATISTICS_FORMAT.digit_count * statistics_size


def decode_sum(digits: np.ndarray, site_count: int, model: Parameters, layout: Layout) -> Mean:
    """Eq. 38 as x + sum w_i (y_i - x) / sum w_i, where x is `model`."""
    update_digits, statistics_digits = np.split(digits, count_digits(model, layout)[:1])
    statistics = STATISTICS_FORMAT.decode_digits(statistics_digits)
    (weight,), buffers, scores = np.split(statistics, [1, 1 + flatten_arrays(model.buffers).size])
    shared = flatten_arrays(model.shared) + UPDATE_FORMAT.decode_digits(update_digits) / weight
    policies: dict[str, Metrics] = {}
    for key, names in layout.items():
        (episodes,), totals, scores = np.split(scores, [1, 1 + len(names)])
        policies[key] = dict(zip(names, (totals / episodes).tolist(), strict=True))
        policies[key]["episodes"] = float(episodes / site_count)
    own_scores = [policies.pop(MODEL_KEY)] if MODEL_KEY in policies else []
    return Mean(
        Parameters(
            unflatten_arrays(shared, model.shared),
            unflatten_arrays(buffers / weight, model.buffers),
        ),
        Reply(scores=own_scores, baselines=[policies] if policies else []),
    )
