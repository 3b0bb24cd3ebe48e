"""The part of a W&B server that rotelab uses, on loopback. Each answer holds more fields than its query needs."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

PAGE = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}
PROJECT = {"id": "p", "internalId": "p", "name": "rotelab", "entity": {"id": "e", "name": "team"}}
WHEN = "2027-01-01T00:00:00"


def connection(nodes):
    return {"totalCount": len(nodes), "pageInfo": PAGE, "edges": [{"node": node, "cursor": ""} for node in nodes]}


class MockWandb(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.artifacts, self.files, self.streams = {}, {}, {}, {}
        self.used, self.views, self.unknown = [], [], []
        self.requests = 0
        self.lost = False  # If set, everything after the start of a run gets a 500.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, name, given):
        given = {key.lower(): value for key, value in {**given, **given.get("input", {})}.items()}
        if not hasattr(self, handler := f"on_{name.lower()}"):
            self.unknown.append(name)
            handler = "on_viewer"
        return getattr(self, handler)(given)

    def on_viewer(self, _):
        viewer = {
            "id": "u",
            "entity": "team",
            "username": "user",
            "name": "user",
            "flags": "{}",
            "teams": connection([]),
        }
        return {"viewer": viewer, "serverInfo": {"features": [], "cliVersionInfo": {"max_cli_version": "1.0.0"}}}

    def on_upsertbucket(self, given):
        name = given.get("name") or given["id"]
        self.runs.setdefault(name, {}).update({key: value for key, value in given.items() if value is not None})
        entity = {"id": "e", "name": self.runs[name].get("entity") or "team"}
        project = PROJECT | {"name": self.runs[name].get("project") or "uncategorized", "entity": entity}
        bucket = {"id": name, "name": name, "displayName": given.get("displayname"), "project": project}
        return {"upsertBucket": {"bucket": bucket, "inserted": True, "serverSettings": {"serverMessages": []}}}

    def on_createrunfiles(self, given):
        files = [{"name": name, "uploadUrl": self.address(given["run"], name)} for name in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def on_artifacttype(self, _):
        return {"project": None}

    def on_createartifact(self, given):
        name = given["artifactcollectionname"]
        known = name in self.artifacts
        entry = self.artifacts.setdefault(name, {"type": given["artifacttypename"], "runs": [], "files": [], **given})
        if given.get("runname") and not entry["runs"]:  # As on the real server, only the first run lists it.
            entry["runs"].append(given["runname"])
        artifact = {
            "id": name,
            "state": "COMMITTED" if known else "PENDING",
            "artifactSequence": {"latestArtifact": None},
        }
        return {"createArtifact": {"artifact": artifact}}

    def on_createartifactmanifest(self, given):
        file = {"id": "f", "uploadUrl": self.address(given["artifactid"], "manifest"), "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": given["artifactid"], "file": file}}}

    def on_createartifactfiles(self, given):
        nodes = []
        for file in given["artifactfiles"]:
            self.artifacts[file["artifactID"]]["files"].append(file["name"])
            address = self.address(file["artifactID"], file["name"])
            nodes.append({"uploadUrl": address, "uploadHeaders": [], "artifact": {"id": file["artifactID"]}})
        return {"createArtifactFiles": {"files": connection(nodes)}}

    def on_commitartifact(self, given):
        return {"commitArtifact": {"artifact": {"id": given["artifactid"], "digest": ""}}}

    def on_useartifact(self, given):
        self.used.append((given["runname"], given["artifactid"]))
        return {"useArtifact": {"artifact": {"id": given["artifactid"]}}}

    def on_artifactbyid(self, given):
        return {"artifact": self.artifact(given["id"])}

    def on_runs(self, given):
        group = json.loads(given["filters"])["group"]
        names = [name for name, run in self.runs.items() if run.get("groupname") == group]
        shared = {"state": "finished", "projectId": "1", "sweepName": None, "systemMetrics": "{}"}
        nodes = [
            {
                "id": name,
                "name": name,
                "config": self.runs[name]["config"],
                "summaryMetrics": json.dumps(self.summary(name)),
                **shared,
            }
            for name in reversed(names)  # In no promised order.
        ]
        return {"project": {**PROJECT, "runCount": len(nodes), "readOnly": False, "runs": connection(nodes)}}

    def on_runoutputartifacts(self, given):
        names = [name for name, entry in self.artifacts.items() if given["run"] in entry["runs"]]
        return {"project": {"run": {"artifacts": connection(list(map(self.artifact, names)))}}}

    def on_artifactmembershipbyname(self, given):
        name = given["name"].partition(":")[0]
        if name not in self.artifacts:
            return {"project": {"artifactCollectionMembership": None}}
        membership = {
            "__typename": "ArtifactCollectionMembership",
            "id": name,
            "versionIndex": 0,
            "createdAt": WHEN,
            "aliases": [],
            "artifactCollection": self.artifact(name)["artifactSequence"],
            "artifact": self.artifact(name),
        }
        return {"project": {"artifactCollectionMembership": membership}}

    def on_fetchartifactmanifest(self, given):
        return {"artifact": {"currentManifest": {"file": {"directUrl": self.address(given["id"], "manifest")}}}}

    def on_getartifactmembershipfileurls(self, given):
        name = given["collection"]
        files = [
            {"__typename": "File", "name": f, "directUrl": self.address(name, f)} for f in self.artifacts[name]["files"]
        ]
        collection = {"__typename": "ArtifactSequence", "artifactMembership": {"files": connection(files)}}
        return {"project": {"artifactCollection": collection}}

    def on_upsertview2(self, given):
        self.views.append(json.loads(given["spec"]))
        return {"upsertView": {"view": {"id": "v", "name": given["name"]}, "inserted": True}}

    def streamed(self, run, name):
        chunks = (request.get("files", {}).get(name, {}).get("content", []) for request in self.streams.get(run, []))
        return [json.loads(line) for chunk in chunks for line in chunk]

    def summary(self, run):
        return [{}, *self.streamed(run, "wandb-summary.json")][-1]

    def artifact(self, name):
        entry = self.artifacts[name]
        return {
            **dict.fromkeys(["description", "historyStep", "commitHash", "updatedAt"]),
            "metadata": entry.get("metadata"),
            "__typename": "Artifact",
            "id": name,
            "versionIndex": 0,
            "state": "COMMITTED",
            "createdAt": WHEN,
            "ttlDurationSeconds": -2,
            "ttlIsInherited": False,
            "tags": [],
            "aliases": [],
            "size": 1,
            "artifactSequence": {"__typename": "ArtifactSequence", "name": name, "project": PROJECT},
            "artifactType": {"name": entry["type"]},
            "digest": entry["digest"],
            "digestAlgorithm": entry.get("digestalgorithm", "MANIFEST_MD5"),
            "fileCount": len(entry["files"]),
        }

    def address(self, owner, name):
        return f"{self.url}/store/{quote(f'{owner}/{name}')}"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(content) if self.headers.get("Content-Encoding") == "gzip" else content

    def send(self, status, content=b"{}"):
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(content)

    def do_PUT(self):
        self.server.files[unquote(self.path).removeprefix("/store/")] = self.body()
        self.send(200)

    def do_GET(self):
        content = self.server.files.get(unquote(self.path).removeprefix("/store/"))
        self.send(404) if content is None else self.send(200, content)

    def do_POST(self):
        content = self.body()
        self.server.requests += 1
        if self.server.lost and self.server.runs:
            return self.send(500)
        if self.path.endswith("/file_stream"):
            self.server.streams.setdefault(self.path.split("/")[-2], []).append(json.loads(content))
            return self.send(200)
        if self.path != "/graphql":
            return self.send(404)
        request = json.loads(content)
        name = re.search(r"(?:query|mutation)\s+(\w*)", request["query"])[1]
        return self.send(200, json.dumps({"data": self.server.answer(name, request.get("variables") or {})}).encode())
