"""A small hub on loopback that the real huggingface_hub client can talk to."""

import hashlib
import json
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.branches = {}
        self.gated = set()
        self.requests = []
        self.sent = []  # (file, start, stop) of every body

        # Ways to misbehave.
        self.status = None  # for every request
        self.download_status = None
        self.error_headers = {"Retry_After": 30}
        self.fail_once = {}  # a request's number, from 1, to its status, or to "reset" or "cut"
        self.delay = 0
        self.has_api = True
        self.renamed = {}  # a repository's old id to its new one
        self.lists_siblings = True
        self.takes_ranges = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repo, files, branch="main"):
        commit = hashlib.sha1(repr((repo, files)).encode()).hexdigest()
        self.commits[repo, commit] = files
        self.branches[repo, branch] = commit
        return commit

    def downloaded(self):
        return {file for file, _, _ in self.sent}

    def bytes_sent(self, file):
        return sum(stop - start for name, start, stop in self.sent if name == file)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"{}", **headers):
        with suppress(ConnectionError):  # the client may hang up
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        path = urlparse(self.path).path
        is_api = path.startswith("/api/models/")
        if not is_api and "/resolve/" not in path:  # the client's own housekeeping
            return self.reply(404)
        hub.requests.append((self.command, unquote(path)))
        time.sleep(hub.delay)
        if failure := hub.fail_once.pop(len(hub.requests), None):
            return self.fail(failure)
        for old, new in hub.renamed.items():
            if f"/{old}/" in path:
                return self.reply(307, Location=path.replace(old, new))
        if is_api and not hub.has_api:
            return self.reply(404, b"<html>Not found</html>")
        if status := hub.status or (not is_api and hub.download_status):
            return self.reply(status, **hub.error_headers)

        # /api/models/OWNER/NAME[/revision/REVISION], /api/models/OWNER/NAME/tree/REVISION or
        # /OWNER/NAME/resolve/REVISION/FILE
        owner, name, *rest = map(unquote, path.removeprefix("/api/models").strip("/").split("/"))
        view, revision, *file = rest or ["revision", "main"]
        repo = f"{owner}/{name}"
        commit = hub.branches.get((repo, revision), revision)
        if not any(known == repo for known, _ in hub.commits):
            return self.reply(401, X_Error_Code="RepoNotFound")
        if (repo, commit) not in hub.commits:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if is_api:  # like the real hub, it lists a gated repository for anyone
            return self.send_listing(repo, commit, view)
        return self.send_file(repo, commit, "/".join(file))

    do_HEAD = do_GET

    def fail(self, failure):
        if failure == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif failure != "cut":  # which hangs up without a word
            self.reply(failure)

    def send_listing(self, repo, commit, view):
        hub = self.server
        files = hub.commits[repo, commit]
        if view == "tree":
            body = [{"type": "file", "path": name, "size": len(data), "oid": oid(data)} for name, data in files.items()]
        else:
            body = {"id": repo, "sha": commit}
            if hub.lists_siblings:
                body["siblings"] = [{"rfilename": name} for name in files]
        self.reply(200, json.dumps(body).encode())

    def send_file(self, repo, commit, file):
        hub = self.server
        data = hub.commits[repo, commit].get(file)
        is_signed = self.path.endswith("?signed")
        if repo in hub.gated and not is_signed and self.headers.get("Authorization") != "Bearer letmein":
            return self.reply(403, X_Error_Code="GatedRepo")
        if data is None:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and not is_signed:  # like the real hub, which sends large files from elsewhere
            return self.reply(302, b"", Location=f"{hub.url}{self.path}?signed")
        if wanted and hub.takes_ranges:
            return self.send_range(file, data, int(wanted[1]), min(int(wanted[2]) + 1, len(data)))
        if self.command == "GET":
            hub.sent.append((file, 0, len(data)))
        return self.reply(200, data, ETag=f'"{oid(data)}"', X_Repo_Commit=commit)

    def send_range(self, file, data, start, stop):
        if start >= len(data):
            return self.reply(416)
        self.server.sent.append((file, start, stop))
        return self.reply(206, data[start:stop], Content_Range=f"bytes {start}-{stop - 1}/{len(data)}")


def oid(data):
    """A file's id in Git."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
