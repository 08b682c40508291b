"""A bundle is a directory with all that one machine needs: the server's, or a site's."""

import fcntl
import ipaddress
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, IPvAnyAddress

from clients.storage.files import write_atomically
from envs.common.errors import InputError, add_error_context
from envs.common.fields import PositiveFloat, PositiveInt, Settings, validate_model
from envs.readers.documents import read_document
from fedora_flwr.config.schema import Delta, EnvDifferences, LocalWork

BUNDLE_FORMAT = 1  # of server.yaml and site.yaml
HOST_NAME = re.compile(r"(?=.{1,253}$)[A-Za-z0-9][\w-]*(\.[A-Za-z0-9][\w-]*)*", re.ASCII)


def _validate_host(text: str) -> str:
    if HOST_NAME.fullmatch(text):
        return text
    try:
        return str(ipaddress.IPv6Address(text.replace("%", "?")))  # a zone is no part of a name
    except ValueError:
        raise ValueError(f"{text!r} is not a host name or an IP address") from None


def _validate_site_name(text: str) -> str:
    if not (0 < len(text) <= 60 and text.isprintable()) or "/" in text or text[0] in ".-":
        raise ValueError(
            f"{text!r} cannot name a site: use up to 60 printable characters, without a slash, "
            "that do not start with a dot or a dash"
        )
    return text


Host = Annotated[str, AfterValidator(_validate_host)]
Port = Annotated[PositiveInt, Field(le=65535)]
SiteName = Annotated[str, AfterValidator(_validate_site_name)]


class EnrolledSite(Settings):
    """All that the server keeps about a site."""

    name: SiteName
    public_key: str
    priority: PositiveFloat = 1.0
    training: LocalWork = LocalWork()


class ServerFile(Settings):
    host: Host
    port: Port
    listen: IPvAnyAddress
    sites: list[EnrolledSite] = []


class PrivacyFloor(Settings):
    """The least that a run must do to protect this site."""

    secure_aggregation: bool = False
    max_epsilon: PositiveFloat | None = None  # of one run, at `delta`
    delta: Delta = 1e-5


class SiteFile(Settings):
    """Paths are relative to the bundle."""

    name: SiteName
    host: Host
    port: Port
    state: str = "state"
    modules: str = "modules"
    device: str = "auto"
    site: dict[str, Any] = {}
    channel: dict[str, Any] = {}
    workload: dict[str, Any] = {}
    env: EnvDifferences = EnvDifferences()
    privacy: PrivacyFloor = PrivacyFloor()


class ServerBundle:
    HEADER = "The federation. `fedora-flwr deploy add` and `deploy revoke` keep the list of sites."

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.file = self.path / "server.yaml"
        self.state = self.path / "state"
        self.ca_certificate = self.path / "ca.crt"
        self.certificate = self.path / "server.crt"
        self.key = self.path / "server.key"
        self.connection_file = self.state / "flwr" / "config.toml"  # as Flower's CLI reads it
        self.sites_lock = self.state / "sites.lock"  # held to change the sites, and during a start
        self.running_lock = self.state / "running.lock"

    @property
    def is_running(self) -> bool:
        try:
            with hold_lock(self.running_lock, "the server is running"):
                return False
        except InputError:
            return True

    def read(self) -> ServerFile:
        return _read_file(self.file, ServerFile, "the server's")

    def write(self, settings: ServerFile) -> None:
        _write_file(self.file, settings, self.HEADER)


class SiteBundle:
    HEADER = "This site's own hardware, links and applications. Paths are relative to this file."

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.file = self.path / "site.yaml"
        self.ca_certificate = self.path / "ca.crt"
        self.key = self.path / "node.key"

    def read(self) -> SiteFile:
        return _read_file(self.file, SiteFile, "a site's")

    def write(self, settings: SiteFile) -> None:
        _write_file(self.file, settings, self.HEADER)

    def read_state_directory(self) -> Path:
        return self.resolve_path(self.read().state)

    def resolve_path(self, path: str) -> Path:
        return self.path / Path(path).expanduser()


def format_address(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


@contextmanager
def hold_lock(lock_file: Path, busy_message: str | None = None) -> Iterator[None]:
    """Held by one process at a time. Another gets `busy_message` as an error, or else waits."""
    lock_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with lock_file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy_message else 0))
        except BlockingIOError:
            raise InputError(busy_message) from None
        yield


def _read_file[Model: Settings](file: Path, model: type[Model], owner: str) -> Model:
    if not file.is_file():
        raise InputError(f"{file.parent} is not {owner} bundle: it has no {file.name}")
    with add_error_context(file):
        values = read_document(file)
        if not isinstance(values, dict) or values.pop("format", None) != BUNDLE_FORMAT:
            raise InputError(f"expected `format: {BUNDLE_FORMAT}`; is it from a newer fedora-flwr?")
        return validate_model(model, values)


def _write_file(file: Path, settings: Settings, header: str) -> None:
    """Values are written as JSON, so that a name such as 1e9 or no is still text when read."""

    def to_json(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = [f"# {header}", f"format: {BUNDLE_FORMAT}"]
    for key, value in settings.model_dump(mode="json").items():
        if value and isinstance(value, dict):
            lines += [f"{key}:", *(f"  {name}: {to_json(item)}" for name, item in value.items())]
        elif value and isinstance(value, list):
            lines += [f"{key}:", *(f"  - {to_json(item)}" for item in value)]
        else:
            lines.append(f"{key}: {to_json(value)}")
    write_atomically(file, "\n".join([*lines, ""]).encode())
