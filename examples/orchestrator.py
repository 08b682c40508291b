"""Drives `fedora-flwr serve` over JSON lines, as an orchestrator in any language would.

Usage: python examples/orchestrator.py POLICY
"""

import json
import subprocess
import sys
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parent
CAMERA_APP = str(EXAMPLES_DIRECTORY / "applications" / "door_camera.yaml")
command = ["fedora-flwr", "serve", str(EXAMPLES_DIRECTORY / "site.yaml"), "--policy", sys.argv[1]]
command += ["--state", ":memory:"]  # the simulated clock starts at 0 in every run

with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

    def send_request(**request):
        print(json.dumps(request), file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline())
        if not reply["ok"]:
            raise RuntimeError(reply["error"])
        return reply

    def submit_app(device, at_s):
        reply = send_request(op="submit", id=device, device=device, at_s=at_s, app=CAMERA_APP)
        plan = reply["plan"]
        placements = ", ".join(sorted({task["on"] for task in plan["tasks"]}))
        print(f"{at_s:.2f} s: {device} is done in {plan['delay_s']:.3f} s on {placements}")

    for index, device in enumerate(["front-door", "robot", "scanner"]):
        submit_app(device, at_s=0.01 * index)
    for device in send_request(op="server_down", server="edge-0", at_s=0.03)["broken"]:
        print(f"0.03 s: edge-0 is down, which breaks the plan of {device}")
        submit_app(device, at_s=0.03)
    send_request(op="cancel", id="scanner", at_s=0.04)
    print("still running:", ", ".join(send_request(op="status")["active"]))
