"""A loopback mock of the part of W&B's API that `wandb sync` calls. It records the uploads."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def build_graphql_data(operation, variables, url):
    def build_file(name, prefix):
        return {"name": name, "displayName": name, "uploadUrl": f"{url}/{prefix}/{name}"}

    match operation:
        case "UpsertBucket":
            project = {"name": "project", "entity": {"name": "entity"}}
            return {"upsertBucket": {"bucket": {"id": "1", "name": "run", "project": project}}}
        case "CreateRunFiles":
            files = [build_file(name, "files") for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        case "CreateArtifact":
            return {"createArtifact": {"artifact": {"id": "1", "state": "PENDING"}}}
        case "CreateArtifactManifest":
            manifest = {"id": "1", "file": build_file("manifest", "manifests")}
            return {"createArtifactManifest": {"artifactManifest": manifest}}
        case "CreateArtifactFiles":
            files = variables["input"]["artifactFiles"]
            nodes = [build_file(file["name"], "artifacts") for file in files]
            edges = [{"node": node | {"artifact": {"id": "1"}}} for node in nodes]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
    return {"viewer": {"entity": "entity", "username": "user"}}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.uploads[self.path] = self.read_body()
        self.send_json({})

    def do_POST(self):
        body = self.read_body()
        request = json.loads(body) if self.path == "/graphql" else {}
        arguments = request.get("operationName"), request.get("variables"), self.server.url
        self.send_json({"data": build_graphql_data(*arguments)})

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def send_json(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_wandb_server():
    """Yields a server with `url`, and `uploads`: the bytes received, by path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.uploads = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
