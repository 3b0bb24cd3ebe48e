"""The part of the Hugging Face Hub that rotelab uses, on loopback, with its limits and with faults to order."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


def commit_of(files):
    return hashlib.sha1(b"".join(name.encode() + content for name, content in sorted(files.items()))).hexdigest()


class MockHub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # (kind, repo) -> branch -> name -> bytes
        self.served = []  # (name, bytes) for each file body sent
        self.faults = []  # One is used up by each ranged request for a .bin.
        self.api_faults = []  # One is used up by each API call: a status, or "silence".
        self.redirects = True  # A data set's .bin has a signed address, bound to any Range it was resolved with.
        self.signature = 0  # Addresses signed with an earlier one have expired.
        self.quotas = {"api": 500, "resolvers": 3000}  # Requests in one window, as for an anonymous address.
        self.window = 300  # Seconds.
        self.page_size = 1000
        self.clock = time.monotonic
        self.requests, self.refusals = Counter(), Counter()  # By kind: api, resolvers or signed.
        self._windows, self._lock = {}, threading.Lock()
        self.on_download = lambda: None

    @property
    def resolves(self):
        return self.requests["resolvers"]

    def admit(self, kind):
        """Counts a request against its quota. Returns whether it is allowed, and the headers that say so."""
        with self._lock:
            now, quota = self.clock(), self.quotas[kind]
            opened, used = self._windows.get(kind, (now, 0))
            if now >= opened + self.window:
                opened, used = now, 0
            self._windows[kind] = opened, used + 1
            self.requests[kind] += 1
            self.refusals[kind] += used >= quota
        return used < quota, {
            "RateLimit": f'"{kind}";r={max(quota - used - 1, 0)};t={int(opened + self.window - now)}',
            "RateLimit-Policy": f'"fixed window";"{kind}";q={quota};w={self.window}',
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.do_GET()

    def do_GET(self):
        path, self.query = unquote(urlsplit(self.path).path), parse_qs(urlsplit(self.path).query)
        allowed, self.quota = True, {}
        if not path.startswith("/signed/"):
            allowed, self.quota = self.server.admit("api" if path.startswith("/api/") else "resolvers")
        if not allowed:
            return self.send(429, b'{"error": "You have exceeded the rate limit."}')
        views = "refs|revision|tree|paths-info"
        if match := re.fullmatch(rf"/api/(model|dataset)s/([^/]+/[^/]+)(?:/({views})(?:/([^/]+)(?:/(.+))?)?)?", path):
            return self.api(*match.groups())
        if match := re.fullmatch(r"(/signed)?(/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
            return self.file(*match.groups())
        return self.send(404)

    def revision(self, kind, repo, name):
        branches = self.server.repos.get((kind, repo), {})
        return branches.get(name) or next((files for files in branches.values() if commit_of(files) == name), None)

    def api(self, kind, repo, view, name, folder):
        if self.server.api_faults:
            fault = self.server.api_faults.pop(0)
            return self.rfile.read(1) if fault == "silence" else self.send(fault)
        if (kind, repo) not in self.server.repos:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        if view == "refs":
            refs = [
                {"name": branch, "ref": f"refs/heads/{branch}", "targetCommit": commit_of(files)}
                for branch, files in self.server.repos[kind, repo].items()
            ]
            return self.send(200, json.dumps({"branches": refs, "tags": [], "converts": []}).encode())
        files = self.revision(kind, repo, name or "main")
        if files is None:
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if view in ("tree", "paths-info"):
            return self.tree(files, folder or "")
        siblings = [{"rfilename": path, "size": len(body)} for path, body in files.items()]
        return self.send(200, json.dumps({"id": repo, "sha": commit_of(files), "siblings": siblings}).encode())

    def tree(self, files, folder):
        folders = {path.rpartition("/")[0] for path in files} - {""}
        entries = [{"type": "directory", "path": path, "size": 0, "oid": "0"} for path in sorted(folders)]
        entries += [{"type": "file", "path": path, "size": len(body), "oid": "0"} for path, body in files.items()]
        if self.command == "POST":
            entries = [entry for entry in entries if entry["path"] in parse_qs(self.body)["paths"]]
        elif folder and folder not in folders:
            return self.send(404, headers={"X-Error-Code": "EntryNotFound"})
        elif folder or self.query.get("recursive", [""])[0].lower() != "true":
            entries = [entry for entry in entries if entry["path"].rpartition("/")[0] == folder]
        start = int(self.query.get("cursor", [0])[0])
        stop = start + self.server.page_size
        link = f'<{self.server.url}{urlsplit(self.path).path}?cursor={stop}>; rel="next"'
        return self.send(200, json.dumps(entries[start:stop]).encode(), {"Link": link} if stop < len(entries) else {})

    def file(self, signed, dataset, repo, revision, name):
        files = self.revision("dataset" if dataset else "model", repo, revision) or {}
        if name not in files:
            return self.send(404, headers={"X-Error-Code": "EntryNotFound"})
        body, status = files[name], 200
        headers = {"X-Repo-Commit": commit_of(files), "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        asked = self.headers.get("Range", "any")
        if self.server.redirects and dataset and name.endswith(".bin") and not signed:
            query = f"signature={self.server.signature}&range={quote(asked)}"
            return self.send(302, headers={**headers, "Location": f"{self.server.url}/signed{self.path}?{query}"})
        if signed and self.query["signature"] != [str(self.server.signature)]:
            return self.send(403, b"Request has expired")
        if signed and self.query["range"][0] not in ("any", asked):
            self.server.refusals["signed"] += 1
            return self.send(403, b"Auth failed: invalid range")
        fault = self.server.faults.pop(0) if wanted and name.endswith(".bin") and self.server.faults else None
        if fault in (403, 429):
            return self.send(fault, headers={"Retry-After": "0"})
        if wanted and fault != "whole":
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(body)}"
            body, status = body[int(wanted[1]) : int(wanted[2]) + 1], 206
        if self.command == "GET":
            self.server.served.append((name, len(body)))
            self.server.on_download()
        return self.send(status, body, headers, cut=fault == "drop")

    def send(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **self.quota, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)


class MockWeb(MockHub):
    """A plain file server, as OLMo's data has: sizes by HEAD, bytes by Range, and a redirect as from http to https."""

    def __init__(self, files):
        super().__init__()
        self.RequestHandlerClass, self.files, self.headers_seen = WebHandler, files, set()


class WebHandler(Handler):
    def do_GET(self):
        self.quota = {}
        self.server.headers_seen |= {name.lower() for name in self.headers}
        if not self.path.startswith("/secure/"):
            return self.send(301, headers={"Location": f"{self.server.url}/secure{self.path}"})
        name = unquote(self.path).removeprefix("/secure/")
        if (body := self.server.files.get(name)) is None:
            return self.send(404)
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        if self.command == "GET" and self.server.faults:
            return self.send(self.server.faults.pop(0), headers={"Retry-After": "0"})
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(body)}"
            body = body[int(wanted[1]) : int(wanted[2]) + 1]
        if self.command == "GET":
            self.server.served.append((name, len(body)))
        return self.send(206 if wanted else 200, body, headers)
