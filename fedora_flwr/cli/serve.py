import gc
import hashlib
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from fedora_flwr.cli.options import PolicyOption, SiteOption, TrustCode
from fedora_flwr.config.catalog import PRETRAINED


def _declare_option(help: str, metavar: str = "NUMBER") -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def serve(
    site_file: Annotated[Path, typer.Argument(metavar="SITE")],
    policy: PolicyOption = PRETRAINED,
    settings: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    site: SiteOption = 0,
    trust_code: TrustCode = False,
    state: Annotated[
        str | None,
        _declare_option(
            "SQLite state, or :memory:. Default: a file per SITE in ~/.local/state/fedora-flwr.",
            "FILE",
        ),
    ] = None,
    confidence: Annotated[float | None, _declare_option("Of promised delays; 0.99.")] = None,
    max_skew_s: Annotated[float | None, _declare_option("How late at_s may be; 0.25.")] = None,
    max_jump_s: Annotated[
        float | None, _declare_option("How far at_s may advance at once; 30 days.")
    ] = None,
    max_search_ms: Annotated[
        float | None, _declare_option("The limit on a request's search_ms; 10000.")
    ] = None,
    report_timeout_s: Annotated[
        float | None, _declare_option("How long a started task may be overdue; 600.")
    ] = None,
    http: Annotated[
        str | None, _declare_option("Serve HTTP, by default on 127.0.0.1.", "[HOST:]PORT")
    ] = None,
    token_file: Annotated[
        Path | None,
        _declare_option("The bearer token, created if missing. Default: as for --state.", "FILE"),
    ] = None,
    max_body_bytes: Annotated[int | None, _declare_option("Over HTTP; 4000000.")] = None,
    max_requests_per_s: Annotated[float | None, _declare_option("Over HTTP; 2000.")] = None,
) -> None:
    """Schedule a live site, over JSON lines on standard input and output or over HTTP.

    SITE is a scenario whose devices need no app.
    """
    from envs.common.errors import InputError
    from fedora_flwr.inference.policy import load_policy
    from fedora_flwr.inference.service import Service, read_lines

    options = _drop_unset(
        confidence=confidence,
        max_skew_s=max_skew_s,
        max_jump_s=max_jump_s,
        max_search_ms=max_search_ms,
        report_timeout_s=report_timeout_s,
    )
    limits = _drop_unset(max_body_bytes=max_body_bytes, max_requests_per_s=max_requests_per_s)
    if http is None and (limits or token_file):
        raise InputError("--token-file, --max-body-bytes and --max-requests-per-s need --http")
    log = partial(print, file=sys.stderr, flush=True)
    load = partial(load_policy, policy, settings or [], site, trust_code=trust_code)
    state_path = get_default_path(site_file, ".sqlite") if state is None else state
    service = Service(policy, load, site_file, log, state_path, **options)

    def announce(*lines: str) -> None:
        gc.freeze()  # a full collection over the loaded modules would stall a request
        log("\n".join(["Ready.", *lines, f"State: {state_path}"]))

    with service.scheduler:
        if http is None:
            announce()
            for line in read_lines(sys.stdin.buffer):
                print(service.handle_line(line), flush=True)
        else:
            from fedora_flwr.inference.http.server import serve_http

            token_path = token_file or get_default_path(site_file, ".token")
            serve_http(service, http, token_path, limits, announce)


def get_default_path(site_file: Path, suffix: str) -> Path:
    """Depends on the site file's absolute path, and so not on the working directory.

    Symbolic links are not followed: a link that is switched to a new version keeps its state.
    """
    directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    absolute_path = os.path.normpath(site_file.absolute())
    digest = hashlib.sha256(os.fsencode(absolute_path)).hexdigest()[:8]
    return directory / "fedora-flwr" / f"{site_file.stem}-{digest}{suffix}"


def _drop_unset(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}
