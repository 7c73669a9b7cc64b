"""Servers on loopback: any request handler, and a stand-in for the Hugging Face hub."""

import base64
import hashlib
import json
import re
import threading
import urllib.parse
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(handler):
    """The server's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def hub_handler(repositories, tokens=None):
    """Serves and fills `repositories`, which maps a name to its files' bytes by path.

    `NAME@BRANCH` is another revision, and `tokens` has the token that a name needs. Those given here are public.
    """
    private, tokens = set(), tokens or {}

    def revision(name):
        return hashlib.sha1(repr(sorted(repositories[name].items())).encode()).hexdigest()

    class Hub(QuietHandler):
        def do_POST(self):
            body, address = self.rfile.read(int(self.headers["Content-Length"])), f"http://{self.headers['Host']}"
            if self.path == "/api/repos/create":
                request = json.loads(body)
                name = f"{request['organization']}/{request['name']}"
                if name not in repositories and (request.get("private") or request.get("visibility") == "private"):
                    private.add(name)
                repositories.setdefault(name, {})
                return self.reply(200, {"url": f"{address}/{name}"})
            if "/preupload/" in self.path:
                files = [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
                return self.reply(200, {"files": files})
            if match := re.match(r"/api/models/(.+)/commit/", self.path):
                for line in map(json.loads, body.splitlines()):
                    if line["key"] == "file":
                        repositories[match[1]][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                    elif line["key"] == "deletedFile":
                        del repositories[match[1]][line["value"]["path"]]
                oid = revision(match[1])
                return self.reply(200, {"commitUrl": f"{address}/{match[1]}/commit/{oid}", "commitOid": oid})
            return self.reply(200 if self.path == "/api/validate-yaml" else 404, {})

        def do_GET(self):
            path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
            pattern = r"(?:/api/models)?/([^/]*/?[^/]*)/?(\w*)/?([^/]*)/?(.*)"
            name, kind, branch, rest = re.match(pattern, path).groups()
            if name not in repositories or (
                name in tokens and self.headers["Authorization"] != f"Bearer {tokens[name]}"
            ):
                return self.reply(404, X_Error_Code="RepoNotFound")
            branches = {key: key for key in repositories if key.partition("@")[0] == name}
            branches |= {f"{name}@{revision(key)}": key for key in branches} | {f"{name}@main": name, f"{name}@": name}
            if f"{name}@{branch}" not in branches and not re.fullmatch("[0-9a-f]{40}", branch):
                return self.reply(404, X_Error_Code="RevisionNotFound")
            is_private, name = name in private, branches.get(f"{name}@{branch}", name)
            files = repositories[name]
            if kind == "resolve" and rest in files:
                etag = f'"{hashlib.sha1(files[rest]).hexdigest()}"'
                return self.reply(200, files[rest], ETag=etag, X_Repo_Commit=revision(name))
            if kind == "tree" and not rest:
                return self.reply(
                    200, [{"type": "file", "path": p, "size": len(b), "oid": "0"} for p, b in files.items()]
                )
            if kind in ("", "revision"):
                return self.reply(
                    200,
                    {
                        "id": name,
                        "sha": revision(name),
                        "private": is_private,
                        "tags": [],
                        "siblings": [{"rfilename": p} for p in files],
                    },
                )
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=revision(name))

        do_HEAD = do_GET

    return Hub
