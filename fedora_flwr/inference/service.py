"""The online scheduler behind JSON requests: dispatch, policy reloading and JSON lines."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from envs.common.errors import InputError
from envs.common.fields import Settings, validate_model
from envs.readers.documents import parse_document
from fedora_flwr.config.catalog import PRETRAINED
from fedora_flwr.inference.online import Scheduler
from fedora_flwr.inference.online.operations import OPERATIONS
from fedora_flwr.inference.online.store import IN_MEMORY, StorageError
from fedora_flwr.inference.policy import Policy, is_baseline
from fedora_flwr.runs.policy_file import POLICY_NAME

type Message = dict[str, Any]

MAX_LINE_BYTES = 16_000_000
OPERATION_NAMES = (*OPERATIONS, "status")
# The key of the result in the reply. Other results are named tuples, whose fields are the keys.
RESULT_KEYS = {"submit": "plan", "get_plan": "plan", "cancel": "cancelled", "get_site": "site"}


class Service:
    """`load` reads the policy at `source`; it is called again whenever that file is replaced."""

    def __init__(
        self,
        source: str,
        load: Callable[[], Policy],
        site: Path,
        log: Callable[[str], None],
        state: str | Path = IN_MEMORY,
        **options: float,
    ) -> None:
        self._source, self._load, self._log = source, load, log
        self._policy_file = _find_policy_file(source)
        self._file_signature = self._read_file_signature()
        self.policy_version, policy = self._compute_policy_version(), load()
        self.scheduler = Scheduler(policy, site, state, **options)
        self.scheduler.set_policy(policy)
        _warm_up(policy, len(self.scheduler.state.topology.servers))
        self.policies_loaded = 1

    def handle_line(self, line: bytes) -> str:
        reference: Message = {}
        try:
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"the line is longer than {MAX_LINE_BYTES // 10**6} MB")
            request = parse_request(line)
            reference = pop_reference(request)
            reply = {"ok": True, **reference, **self.execute(request.pop("op", None), request)}
        except (InputError, StorageError) as error:
            reply = {"ok": False, **reference, "error": str(error)}
        return encode_reply(reply)

    def execute(self, operation: Any, arguments: Message) -> Message:
        """The keys that the reply has beside `ok`."""
        if operation not in OPERATION_NAMES:
            raise InputError(f"op must be one of {', '.join(OPERATION_NAMES)}")
        self.reload_policy_if_replaced()
        if operation == "status":
            validate_model(Settings, arguments)
            return {
                "now_s": self.scheduler.now_s,
                "active": self.scheduler.active,
                "policies_loaded": self.policies_loaded,
            }
        result = getattr(self.scheduler, operation)(**arguments)
        if operation in RESULT_KEYS:
            return {RESULT_KEYS[operation]: result}
        return {} if result is None else result._asdict()

    def reload_policy_if_replaced(self) -> None:
        if (signature := self._read_file_signature()) == self._file_signature:
            return
        self._file_signature = signature
        try:
            version = self._compute_policy_version()
            self.scheduler.set_policy(self._load())
        except (InputError, OSError) as error:
            self._log(f"warning: keeping the current policy: {error}")
            return
        self.policy_version = version
        self.policies_loaded += 1
        self._log(f"Now using the new {self._policy_file}")

    def _compute_policy_version(self) -> str:
        """The start of the file's SHA-256, or the name of a built-in policy."""
        if self._policy_file is None or not self._policy_file.is_file():
            return self._source
        return hashlib.sha256(self._policy_file.read_bytes()).hexdigest()[:12]

    def _read_file_signature(self) -> tuple[int, ...] | None:
        try:
            status = self._policy_file.stat() if self._policy_file else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)


def read_lines(stream: BinaryIO) -> Iterator[bytes]:
    """A line beyond `MAX_LINE_BYTES` is truncated, so that it cannot exhaust the memory."""
    while line := stream.readline(MAX_LINE_BYTES + 1):
        yield line
        while line and not line.endswith(b"\n"):
            line = stream.readline(MAX_LINE_BYTES)


def parse_request(content: bytes) -> Message:
    try:
        request = parse_document(content.decode("utf-8-sig"), ".json")
    except UnicodeDecodeError:
        raise InputError("the request is not UTF-8 text") from None
    if not isinstance(request, dict):
        raise InputError("a request is a JSON object")
    return request


def pop_reference(request: Message) -> Message:
    """The `ref` that the reply echoes, if the request has one."""
    if isinstance(request.get("ref"), float | list | dict):
        raise InputError("ref must be a string or an integer")
    return {"ref": request.pop("ref")} if "ref" in request else {}


def encode_reply(reply: Message) -> str:
    return json.dumps(reply, allow_nan=False)


def _warm_up(policy: Policy, server_count: int) -> None:
    """Load the validators and the compiled code now, so that the first requests do not wait."""
    site = {
        "servers": [{"name": f"server-{index}"} for index in range(server_count)],
        "devices": [{"name": "device", "uplink_bps": 1e6, "downlink_bps": 1e6}],
    }
    tasks = [{"name": "a", "cycles": 1e6}, {"name": "b", "cycles": 1e6, "after": ["a"]}]
    with Scheduler(policy, site) as scheduler:
        scheduler.submit({"tasks": tasks}, "device", 0, id="job")
        scheduler.report("job", "started", 0, task="a")


def _find_policy_file(source: str) -> Path | None:
    if is_baseline(source) or source == PRETRAINED:
        return None
    path = Path(source).expanduser()
    return path / POLICY_NAME if path.is_dir() else path
