import json
from typing import Annotated

import typer

from fedora_flwr.cli.options import ConfigFile, Json, Preset, TrustCode, split_settings


def evaluate(
    arguments: Annotated[list[str], typer.Argument(metavar="POLICY... [KEY=VALUE]...")],
    preset: Preset = None,
    config: ConfigFile = None,
    as_json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Score policies and baselines on the same unseen episodes."""
    from envs.common.errors import InputError
    from fedora_flwr.inference import evaluation
    from fedora_flwr.reporting.metrics import TUNED_BASELINES, build_table_rows, format_table
    from fedora_flwr.runtime.job import log_to_stderr

    policies, overrides = split_settings(arguments)
    if not policies:
        raise InputError("name at least one policy")
    if not as_json and set(TUNED_BASELINES) & set(policies):
        # The table's ratio is against the better of the two.
        policies += [name for name in TUNED_BASELINES if name not in policies]
    results = evaluation.evaluate(
        *policies,
        overrides=overrides,
        preset=preset,
        config=config,
        log=log_to_stderr,
        trust_code=trust_code,
    )
    if as_json:
        print(*map(json.dumps, results), sep="\n")
    else:
        print(format_table(build_table_rows({result["policy"]: result for result in results})))
