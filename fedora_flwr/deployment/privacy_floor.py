"""Enforces the `privacy` section of site.yaml, and keeps the site's own record of its releases."""

import json
from pathlib import Path

from clients.storage.files import write_atomically
from fedora_flwr.deployment.bundles import PrivacyFloor
from fedora_flwr.errors import PrivacyRefusal
from strategies.privacy.gaussian import compute_epsilon
from strategies.protocol import Privacy


class PrivacyLedger:
    """The noise multiplier of each update that the site has released in one run."""

    def __init__(self, state_directory: Path, run_id: str, floor: PrivacyFloor) -> None:
        self.file, self.floor = state_directory / "privacy" / f"{run_id}.json", floor

    def check_run(self, privacy: Privacy) -> None:
        """Refuse a run that would end below the floor, before any work is done for it."""
        if self.floor.secure_aggregation and not privacy.secure_aggregation:
            raise PrivacyRefusal("its site.yaml requires privacy.secure_aggregation=true")
        if self.floor.max_epsilon is None:
            return
        if not (privacy.noise_multiplier and privacy.clipping_norm):
            raise PrivacyRefusal(
                f"its site.yaml requires differential privacy, with {self._describe_limit()}"
            )
        self._check_epsilon([privacy.noise_multiplier] * privacy.planned_releases)

    def record_release(self, privacy: Privacy) -> None:
        """Call before the update leaves. A repeated round is another release, with new noise."""
        if not privacy.noise_multiplier:
            return
        releases = json.loads(self.file.read_bytes()) if self.file.exists() else []
        releases.append(privacy.noise_multiplier)
        self._check_epsilon(releases)
        self.file.parent.mkdir(exist_ok=True)
        write_atomically(self.file, json.dumps(releases).encode())

    def _check_epsilon(self, noise_multipliers: list[float]) -> None:
        if self.floor.max_epsilon is None:
            return
        epsilon = compute_epsilon(noise_multipliers, self.floor.delta)
        if epsilon > self.floor.max_epsilon:
            raise PrivacyRefusal(
                f"{len(noise_multipliers)} updates give epsilon {epsilon:.4g}, but its site.yaml "
                f"requires {self._describe_limit()}"
            )

    def _describe_limit(self) -> str:
        return f"epsilon <= {self.floor.max_epsilon:g} at delta {self.floor.delta:g}"
