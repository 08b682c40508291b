"""A site's network settings and position files travel in its bundle."""

import json
import shutil

from deployed_in_process import DeployedGrid

from fedora_flwr.config.loading import load_config
from fedora_flwr.deployment.site_runtime import SiteRuntime
from fedora_flwr.installation import ROOT


def test_a_bundle_holds_its_positions_and_ignores_the_network_of_the_server(tmp_path):
    shutil.copy(ROOT / "examples" / "network" / "road.csv", tmp_path)
    mobility = {"model": "file", "files": "road.csv"}
    per_site = [{"name": "road", "site": {"cloud": True}, "channel": {"mobility": mobility}}]
    (tmp_path / "sites.yaml").write_text(json.dumps({"per_site": per_site}))
    bundle = DeployedGrid(tmp_path, config=tmp_path / "sites.yaml").bundle("road")
    server_settings = load_config("dense-cell").build_site_configs()[0].model_dump(mode="json")
    settings = SiteRuntime(bundle).resolve_settings(server_settings)
    assert settings.channel.mobility.files == [str(bundle / "positions" / "road.csv")]
    assert settings.site.cloud and settings.channel.subchannels is None
