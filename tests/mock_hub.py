"""A small hub on loopback that the real huggingface_hub client can talk to."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.gated, self.requests = {}, {}, set(), []
        self.status = self.download_status = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repo, files, branch="main"):
        commit = hashlib.sha1(repr((repo, files)).encode()).hexdigest()
        self.commits[repo, commit] = files
        self.branches[repo, branch] = commit
        return commit

    def downloaded(self):
        return {path.split("/", 5)[5] for method, path in self.requests if method == "GET" and "/resolve/" in path}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"{}", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        listing = path.startswith("/api/models/")
        if not listing and "/resolve/" not in path:  # the client's own housekeeping
            return self.reply(404)
        hub.requests.append((self.command, path))
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        repo, revision = f"{owner}/{name}", ("/".join(rest[1:]) or "main") if listing else rest[1]
        commit = hub.branches.get((repo, revision), revision)
        if status := hub.status or (not listing and hub.download_status):
            return self.reply(status, Retry_After=30)
        if not any(known == repo for known, _ in hub.commits):
            return self.reply(401, X_Error_Code="RepoNotFound")
        if (repo, commit) not in hub.commits:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        files = hub.commits[repo, commit]
        if listing:  # like the real hub, it lists a gated repository for anyone
            return self.reply(
                200, json.dumps({"id": repo, "sha": commit, "siblings": [{"rfilename": f} for f in files]}).encode()
            )
        if repo in hub.gated and self.headers.get("Authorization") != "Bearer letmein":
            return self.reply(403, X_Error_Code="GatedRepo")
        if (data := files.get("/".join(rest[2:]))) is None:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.reply(200, data, ETag=f'"{hashlib.sha1(data).hexdigest()}"', X_Repo_Commit=commit)

    do_HEAD = do_GET
