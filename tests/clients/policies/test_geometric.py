import subprocess
import sys


def test_plain_import_of_torch_geometric_still_needs_the_workaround():
    result = subprocess.run(
        [sys.executable, "-c", "import torch_geometric"], capture_output=True, text=True
    )
    assert "script" in result.stderr, (
        "torch-geometric now imports unaided: delete geometric.py and this test"
    )
