import json

import pytest

from envs.readers import read_application
from envs.readers.units import UnitSettings


@pytest.fixture
def read_graph(tmp_path):
    def read_graph(content, **units):
        path = tmp_path / "graph"  # no suffix: the content decides
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return read_application(path, UnitSettings(**units))

    return read_graph
