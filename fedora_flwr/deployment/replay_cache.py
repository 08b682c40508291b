"""The store of a resident site."""

from pathlib import Path

from clients.storage.buffers import Rollout
from clients.storage.site_state import SiteStore


class CachingSiteStore(SiteStore):
    """Keeps the replay in memory. A file is read again if it has been replaced or changed."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._rollouts: dict[object, Rollout] = {}  # by file version

    def _read_rollouts(self, rounds: list[int]) -> dict[int, Rollout]:
        versions = {index: self._get_file_version(index) for index in rounds}
        rollouts = {index: self._rollouts.get(version) for index, version in versions.items()}
        read = super()._read_rollouts([index for index in rounds if rollouts[index] is None])
        result = {index: rollouts[index] or read[index] for index in rounds}
        self._rollouts = {versions[index]: rollout for index, rollout in result.items()}
        return result

    def _get_file_version(self, round_index: int) -> object:
        path = self._get_path("experience", round_index)
        if not path.exists():
            return None  # reading it gives the error
        status = path.stat()
        return round_index, status.st_ino, status.st_size, status.st_mtime_ns
