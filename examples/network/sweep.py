"""Vary the main setting of a network preset: python sweep.py cloud|vehicles|dense-cell [POLICY]"""

import sys

import fedora_flwr

SWEEPS = {
    "cloud": ("site.cloud.price_per_s", [0, 3, 10, 100]),
    "vehicles": ("channel.mobility.speed_mps", [1, 10, 30, 60]),
    "dense-cell": ("channel.subchannels", [1, 2, 4, 20]),
}
METRICS = ("composite", "delay_s", "energy_j", "share_local")


def run_sweep(preset, policy="sjf", episode_count=192):
    """The policy's metrics for each value of the preset's setting."""
    key, values = SWEEPS[preset]
    results = {}
    for value in values:
        overrides = {key: value, "evaluation.episodes": episode_count}
        (results[value],) = fedora_flwr.evaluate(policy, preset=preset, overrides=overrides)
    return results


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in SWEEPS:
        sys.exit(__doc__)
    print(f"{SWEEPS[sys.argv[1]][0]:28}", *(f"{name:>12}" for name in METRICS))
    for value, result in run_sweep(*sys.argv[1:]).items():
        print(f"{value:<28}", *(f"{result[name]:12.3f}" for name in METRICS))
