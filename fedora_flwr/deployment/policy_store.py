"""A site's policy in service, with bounded stacks of previous policies and of candidates."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clients.storage.files import write_atomically
from envs.common.errors import InputError
from fedora_flwr.deployment.bundles import hold_lock
from fedora_flwr.runs.policy_file import POLICY_NAME

MAX_STACK_SIZE = 5


class PolicyStack:
    """The files `NAME-N.safetensors` of a directory. The highest N is the top of the stack."""

    def __init__(self, directory: Path, name: str) -> None:
        self.directory, self.name = directory, name

    def list_files(self) -> list[Path]:
        """From the bottom of the stack to its top."""
        files = self.directory.glob(f"{self.name}-*.safetensors")
        return sorted((file for file in files if self._get_index(file)), key=self._get_index)

    def push_file(self, source: Path) -> None:
        """Copy `source` to the top, unless it is there already, and drop the oldest files."""
        files, content = self.list_files(), source.read_bytes()
        if not files or files[-1].read_bytes() != content:
            index = self._get_index(files[-1]) + 1 if files else 1
            write_atomically(self.directory / f"{self.name}-{index}.safetensors", content)
        for file in self.list_files()[:-MAX_STACK_SIZE]:
            file.unlink()

    def _get_index(self, file: Path) -> int:
        suffix = file.stem.removeprefix(f"{self.name}-")
        return int(suffix) if suffix.isdecimal() else 0


class PolicyStore:
    """Promotion and rollback undo each other. A crash leaves a spare copy, never a missing one."""

    def __init__(self, state_directory: Path) -> None:
        self.current_file = state_directory / POLICY_NAME
        self.directory = state_directory / "policies"
        self.previous = PolicyStack(self.directory, "previous")
        self.candidates = PolicyStack(self.directory, "candidate")

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        with hold_lock(self.directory / ".lock"):
            yield

    def promote_candidate(self) -> Path:
        """Put the newest candidate into service. Returns the path that it had."""
        return self._replace_current(self.candidates, self.previous)

    def restore_previous(self) -> Path:
        """Put the newest previous policy back into service. Returns the path that it had."""
        return self._replace_current(self.previous, self.candidates)

    def _replace_current(self, source: PolicyStack, archive: PolicyStack) -> Path:
        if not (files := source.list_files()):
            raise InputError(f"{self.directory} has no {source.name} policy")
        content = files[-1].read_bytes()
        if self.current_file.exists() and self.current_file.read_bytes() != content:
            archive.push_file(self.current_file)
        write_atomically(self.current_file, content)
        files[-1].unlink()
        return files[-1]
