"""A small Hub on loopback: as much of the HTTP API as the real client uses to push and pull."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = r"([^/]+/[^/]+)"


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    read_only: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]

    def commit(self, files, branch="main"):
        files = (self.files(branch) if branch in self.refs else {}) | files
        oid = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[oid], self.refs[branch] = files, oid
        return oid


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.requests = {}, {}, []
        self.fault = None  # An HTTP status for every request, or "drop" for every download.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def put(self, name, files, private=True):
        return self.repositories.setdefault(name, Repository(private)).commit(files)


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(f"{self.command} {path}")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if isinstance(self.server.fault, int):
            return self.reply({}, self.server.fault)
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.reply({}),
            "/blobs/(.+)": self.store,
            rf"/{REPO}\.git/info/lfs/objects/batch": self.large_files,
            f"/api/models/{REPO}/preupload/(.+)": self.preupload,
            f"/api/models/{REPO}/commit/(.+)": self.commit,
            f"/api/models/{REPO}/branch/(.+)": self.branch,
            f"/api/models/{REPO}/tree/([^/]+)": self.tree,
            f"/api/models/{REPO}(?:/revision/(.+))?": self.describe,
            f"/{REPO}/resolve/([^/]+)/(.+)": self.resolve,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                arguments = list(match.groups())
                if REPO in pattern:
                    if (repository := self.server.repositories.get(arguments[0])) is None:
                        return self.refuse("RepoNotFound")
                    if repository.gated:
                        return self.refuse("GatedRepo", 403)
                    self.name, arguments[0] = arguments[0], repository
                try:
                    return route(*arguments)
                except KeyError:
                    return self.refuse("RevisionNotFound")
        return self.refuse("NoSuchRoute")

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization'] or 'me'}/{asked['name']}"
        exists = name in self.server.repositories
        if not exists:
            private = bool(asked.get("private")) or asked.get("visibility") == "private"
            self.server.repositories[name] = Repository(private)
            self.server.put(name, {})
        self.reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def branch(self, repository, name):
        repository.refs.setdefault(name, repository.refs["main"])
        self.reply({})

    def preupload(self, repository, revision):
        if repository.read_only:
            return self.refuse("Forbidden", 403)
        files = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if file["path"].endswith(".safetensors") else "regular",
                "shouldIgnore": False,
            }
            for file in json.loads(self.body)["files"]
        ]
        return self.reply({"files": files})

    def large_files(self, repository):
        objects = [
            {**item, "actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}
            for item in json.loads(self.body)["objects"]
        ]
        self.reply({"transfer": "basic", "objects": objects})

    def store(self, oid):
        self.server.blobs[oid] = self.body
        self.reply({})

    def commit(self, repository, branch):
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.server.blobs.pop(line["value"]["oid"])
        oid = repository.commit(files, branch)
        self.reply({"commitOid": oid, "commitUrl": f"{self.server.url}/{self.name}/commit/{oid}"})

    def describe(self, repository, revision):
        revision = revision or "main"
        siblings = [{"rfilename": path} for path in repository.files(revision)]
        commit = repository.refs.get(revision, revision)
        facts = {"id": self.name, "sha": commit, "private": repository.private}
        self.reply({**facts, "siblings": siblings})

    def tree(self, repository, revision):
        files = repository.files(revision).items()
        self.reply(
            [
                {
                    "type": "file",
                    "path": path,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for path, data in files
            ]
        )

    def resolve(self, repository, revision, path):
        commit = {"X-Repo-Commit": repository.refs.get(revision, revision)}
        if (data := repository.files(revision).get(path)) is None:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", **commit})
        return self.reply(data, headers={"ETag": f'"{hashlib.sha1(data).hexdigest()}"', **commit})

    def refuse(self, code, status=404):
        self.reply({"error": code}, status, {"X-Error-Code": code})

    def reply(self, body, status=200, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"" if self.server.fault == "drop" else data)

    def log_message(self, *args):
        pass
