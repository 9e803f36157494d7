"""A stand-in for the Hugging Face Hub on the loopback interface. As the real one does, it describes
a file in a redirect: to itself for a small file, and to another origin for a large one."""

import hashlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def file_hash(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    is_storage: bool
    method: str
    path: str
    authorization: str | None
    offset: int


@dataclass
class Faults:
    cut_after: int | None = None  # bytes of each response of the storage
    limit: int | None = None  # the offset past which the storage gives nothing
    ignores_ranges: bool = False
    garble: Callable[[bytes], bytes] = bytes
    headers: dict[str, str] = field(default_factory=dict)  # in place of those of a redirect
    status: int | None = None
    before_sending: Callable[[], object] = lambda: None


class Handler(BaseHTTPRequestHandler):
    hub: "MockHub"

    def log_message(self, *_):
        pass

    def reply(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_blob(self, request, digest):
        faults = self.hub.faults if request.is_storage else Faults()
        content = faults.garble(self.hub.blobs[digest])
        start = 0 if faults.ignores_ranges else request.offset
        headers = {"ETag": f'"{digest}"', "X-Repo-Commit": self.path.split("/")[-2]}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.reply(206 if start else 200, headers, len(content) - start)
        if request.method == "GET":
            faults.before_sending()
            self.wfile.write(content[: faults.limit][start:][: faults.cut_after])

    def describe(self, request, repository, revision, name):
        hub = self.hub
        if repository in hub.renamed:
            moved = self.path.replace(repository, hub.renamed[repository])
            return self.reply(307, {"Location": moved})
        if repository != hub.repository:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if hub.token and request.authorization != f"Bearer {hub.token}":
            echo = {"X-Error-Message": f"bad {request.authorization}"}
            return self.reply(401, {"X-Error-Code": "GatedRepo"} | echo)
        commit = hub.refs.get(unquote(revision), revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        if name not in hub.commits[commit]:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        digest = hub.commits[commit][name]
        headers |= {"X-Linked-ETag": f'"{digest}"', "Location": f"/blobs/{commit}/{digest}"}
        if len(digest) == 64:
            headers["X-Linked-Size"] = len(hub.blobs[digest])
            headers["Location"] = hub.storage_url + headers["Location"]
        return self.reply(302, headers | hub.faults.headers)

    def do_GET(self):
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        is_storage = self.server is self.hub.servers[1]
        authorization = self.headers.get("Authorization")
        request = Request(is_storage, self.command, self.path, authorization, offset)
        self.hub.requests.append(request)
        if self.hub.faults.status:
            self.reply(self.hub.faults.status, {})
        elif named := re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", self.path):
            self.describe(request, *named.groups())
        elif self.path.startswith("/blobs/"):
            self.send_blob(request, self.path.split("/")[-1])
        else:
            self.reply(404, {})

    do_HEAD = do_GET


class MockHub:
    """Serves one model, and keeps its cache in `home`."""

    repository = "some-org/tiny.model"
    reference = f"hf://{repository}"

    def __init__(self, home):
        self.home = home
        self.folder = home / "hub" / "models--some-org--tiny.model"
        self.blobs, self.commits, self.refs, self.renamed = {}, {}, {}, {}
        self.requests = []
        self.token = None
        self.faults = Faults()
        handler = type("BoundHandler", (Handler,), {"hub": self})
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def environment(self, inherited):
        """With nothing of the user's own cache, token or proxy."""
        own = re.compile(r"(?i)HF_.*|HUGGINGFACE_.*|TRANSFORMERS_.*|.*_proxy")
        kept = {name: value for name, value in inherited.items() if not own.fullmatch(name)}
        return kept | {"HF_ENDPOINT": self.url, "HF_HOME": str(self.home)}

    def publish(self, files, branch="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = {name: file_hash(name, content) for name, content in files.items()}
        self.blobs |= {file_hash(name, content): content for name, content in files.items()}
        self.refs[branch] = commit
        return commit

    def transfers(self):
        """The offset of each request for a large file's contents."""
        return [r.offset for r in self.requests if r.is_storage and r.method == "GET"]

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()
