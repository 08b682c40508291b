import json
from pathlib import Path
from typing import Annotated

import typer

from fedora_flwr.cli.options import ConfigFile, Json, Preset, split_settings

deploy = typer.Typer(
    help="Set up and run a federation on real machines.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Server = Annotated[Path, typer.Argument(metavar="SERVER_BUNDLE")]
Site = Annotated[Path, typer.Argument(metavar="SITE_BUNDLE")]
Name = Annotated[str, typer.Argument(metavar="SITE")]


@deploy.command()
def init(
    host: Annotated[str, typer.Argument(metavar="HOST")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[SITE]... [KEY=VALUE]...")
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("federation"),
    port: Annotated[int, typer.Option(help="The one port that sites connect to.")] = 8443,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: all, unless HOST is loopback.")
    ] = None,
) -> None:
    """Write a bundle for the server and one for each site.

    HOST is the server's name or address, as sites reach it.
    """
    from fedora_flwr.config.loading import load_config
    from fedora_flwr.deployment.enrolment import create_federation

    names, settings = split_settings(arguments)
    site_config = load_config(preset, config, settings)
    names = create_federation(out, host, port, listen, names, site_config)
    print(f"Copy each directory to its machine, and run `start` in it:\n  {out / 'server'}")
    for name in names:
        print(f"  {out / 'sites' / name}")
    print("Then, on the server: fedora-flwr train --federation SERVER_BUNDLE")


@deploy.command()
def server(bundle: Server) -> None:
    """Run the proxy and the SuperLink until stopped."""
    from fedora_flwr.deployment.bundles import ServerBundle
    from fedora_flwr.deployment.services import run_server
    from fedora_flwr.runtime.job import log_to_stderr

    run_server(ServerBundle(bundle), log_to_stderr)


@deploy.command()
def site(bundle: Site) -> None:
    """Run a site's SuperNode and its resident process until stopped."""
    from fedora_flwr.deployment.bundles import SiteBundle
    from fedora_flwr.deployment.services import run_site
    from fedora_flwr.runtime.job import log_to_stderr

    run_site(SiteBundle(bundle), log_to_stderr)


@deploy.command()
def add(
    bundle: Server,
    name: Name,
    settings: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: sites/SITE beside the server's.")
    ] = None,
) -> None:
    """Write a bundle for one more site. It can join a run that is under way."""
    from fedora_flwr.config.loading import load_config
    from fedora_flwr.deployment.bundles import ServerBundle
    from fedora_flwr.deployment.enrolment import add_site

    server_bundle = ServerBundle(bundle)
    out = out or server_bundle.path.parent / "sites" / name
    add_site(server_bundle, name, out, load_config(preset, config, settings or []))
    print(f"Copy this directory to the site's machine, and run `start` in it:\n  {out}")


@deploy.command()
def revoke(bundle: Server, name: Name) -> None:
    """Refuse a site's key from now on."""
    from fedora_flwr.deployment.bundles import ServerBundle
    from fedora_flwr.deployment.enrolment import revoke_site

    revoke_site(ServerBundle(bundle), name)
    print(f"{name} is revoked.")


@deploy.command()
def promote(bundle: Site) -> None:
    """Put a site's newest candidate policy into service, whatever its score."""
    from fedora_flwr.deployment.promotion import force_promotion

    print(force_promotion(bundle))


@deploy.command()
def rollback(bundle: Site) -> None:
    """Put a site's previous policy back into service. `promote` undoes this."""
    from fedora_flwr.deployment.promotion import roll_back_policy

    print(roll_back_policy(bundle))


@deploy.command()
def status(bundle: Server, as_json: Json = False) -> None:
    """Show which sites are connected."""
    from fedora_flwr.deployment.bundles import ServerBundle
    from fedora_flwr.deployment.control import get_site_states
    from fedora_flwr.reporting.metrics import format_table

    states = get_site_states(ServerBundle(bundle))
    if as_json:
        print(*map(json.dumps, states), sep="\n")
    else:
        rows = [[state["site"], state["status"], state["since"] or "-"] for state in states]
        print(format_table([["site", "status", "since"], *rows]))
