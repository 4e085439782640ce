"""A GitHub Enterprise Server on loopback: its API, git over smart HTTP, webhooks, and ways to make it fail.

Where MANDATED_REFERENCE is set, closing it raises if a request or an answer broke GitHub's description of the API.
"""

import hashlib
import hmac
import json
import os
import queue
import random
import re
import subprocess
import threading
import uuid
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate
from functools import cache
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.fakes.github import contract
from tests.fakes.github.api import ROUTES, Answer, Call, refusal
from tests.fakes.github.world import GIT_ENVIRONMENT, World
from tests.fakes.http import FakeHandler, FakeServer

TOKEN = "ghp_the-token-of-the-bot-account"
WEBHOOK_SECRET = "a secret between the two"
_FOR_THE_APP = re.compile(r"/app(/.*)?|.*/installation")


def signed(event, payload, secret=WEBHOOK_SECRET):
    """The headers and body of a delivery."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return {
        "content-type": "application/json",
        "x-github-event": event,
        "x-github-delivery": str(uuid.uuid4()),
        "x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
    }, body


@dataclass
class Fault:
    method: str
    path: str
    answer: Answer | None
    times: float
    after_storing: bool


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    status: int | None
    authorization: str | None
    query: str


class FakeGitHub(World):
    def __init__(self, folder, bot="agent"):
        folder.mkdir(parents=True, exist_ok=True)
        self._servers = [FakeServer(_Handler, github=self) for _ in range(2)]
        self.url, self.storage_url = (server.origin for server in self._servers)
        super().__init__(folder, self.url, self._announce)
        self.api_url = self.shapes.api
        self.bot = bot
        self.tokens = {TOKEN: (self.account(bot), float("inf"))}
        self._app_key = None
        self.permissions = dict.fromkeys(("contents", "issues", "pull_requests"), "write")
        self.permissions |= dict.fromkeys(("checks", "statuses", "actions", "metadata"), "read")
        self.scopes = "read:org, repo"
        self.page_limit = 100
        self.poll_interval = 0
        self.rate_limit = None
        """The requests that a window allows. A new one begins with `reset_rate_limit`."""
        self.window = 1
        """The seconds that GitHub says are left of it."""
        self._spent = 0
        self.requests = []
        self._uploads = {}
        self.downloads = []
        """The origin and the Authorization header of each request for an upload."""
        self.events = []
        """Every webhook as (event, payload), whether or not there is a `hook_url` to send it to."""
        self.hook_url = None
        self.failure_rate = 0
        self._faults = []
        self._dice = random.Random(1)
        self._deliveries = queue.Queue()
        self._courier = threading.Thread(target=self._deliver, daemon=True)
        self._courier.start()
        reference = os.environ.get("MANDATED_REFERENCE")
        self._contract = reference and contract.load(Path(reference) / "github-rest-subset.json")
        self._exchanges = set()
        self._crashes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._deliveries.put(None)
        self._courier.join()
        for server in self._servers:
            server.close()
        if self._crashes:
            raise self._crashes[0]
        if self._contract:
            violations = {text for each in list(self._exchanges) for text in self._contract.violations(*each) or ()}
            assert not violations, "\n".join(sorted(violations))

    @property
    def quota_used(self):
        return sum(request.status != 304 for request in self.requests)

    def fail(self, method, path, status=500, *, message="Failed", headers=(), times=1, after_storing=False):
        """Spoil requests whose path has a match of `path`. Without a status, the connection is dropped."""
        answer = status and Answer(status, {"message": message}, dict(headers))
        self._faults.append(Fault(method, path, answer, times, after_storing))

    def upload(self, content):
        """Someone drops a file into a text. Gives its address."""
        self._uploads[name := str(uuid.uuid4())] = content
        return f"{self.url}/user-attachments/assets/{name}"

    def download(self, origin, path, headers):
        self.downloads.append((origin, headers.get("Authorization")))
        if (content := self._uploads.get(path.rpartition("/")[2])) is None:
            return 404, {}, b""
        return (302, {"Location": self.storage_url + path}, b"") if origin == self.url else (200, {}, content)

    def reset_rate_limit(self, limit):
        self.rate_limit, self._spent = limit, 0

    def mend(self):
        self._faults = []

    def forbid(self, method, path):
        self.fail(method, path, 403, message="Resource not accessible by personal access token", times=float("inf"))

    def register_app(self):
        """Returns the App's private key, as GitHub hands it out."""
        key = _app_key()
        self._app_key = key.public_key()
        return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())

    def grant(self):
        token, expires = f"ghs_1_{uuid.uuid4().hex * 3}", self.now() + 3600
        self.tokens[token] = (self.account(f"{self.bot}[bot]"), expires)
        return token, expires

    def _announce(self, event, payload):
        self.events.append((event, payload))
        if self.hook_url:
            self._deliveries.put((urlsplit(self.hook_url), *signed(event, payload)))

    def _deliver(self):
        while delivery := self._deliveries.get():
            url, headers, body = delivery
            connection = HTTPConnection(url.netloc, timeout=10)
            # GitHub never sends a failed delivery again.
            with suppress(OSError, HTTPException):
                connection.request("POST", url.path, body, headers)
                connection.getresponse().read()
            connection.close()

    def respond(self, method, target, headers, body):
        """The status, headers and bytes of the answer, or None to drop the connection."""
        url = urlsplit(target)
        path = unquote(url.path).removeprefix("/api/v3").removeprefix("/api")
        with self.lock:
            fault = self._fault(method, path)
            try:
                reply = None if fault and not fault.after_storing else self._metered(method, url, path, headers, body)
            except Answer as answer:
                reply = _encoded(answer)
            except Exception as crash:
                self._crashes.append(crash)
                raise
            if fault:
                reply = fault.answer and _encoded(fault.answer)
            self.requests.append(Request(method, path, reply and reply[0], headers.get("Authorization"), url.query))
            return reply

    def _fault(self, method, path):
        for fault in self._faults:
            if fault.times and fault.method == method and re.search(fault.path, path):
                fault.times -= 1
                return fault
        if self._dice.random() < self.failure_rate:
            answer = self._dice.choice([None, refusal(500, "Server Error"), refusal(502, "Bad Gateway")])
            return Fault(method, path, answer, 0, after_storing=self._dice.random() < 0.5)
        return None

    def _metered(self, method, url, path, headers, body):
        if self.rate_limit is None or path == "/graphql":
            return self._reply(method, url, path, headers, body)
        if self._spent >= self.rate_limit:
            status, extra, content = _encoded(refusal(403, "API rate limit exceeded"))
        else:
            status, extra, content = self._reply(method, url, path, headers, body)
            self._spent += status != 304
        state = {
            "limit": self.rate_limit,
            "remaining": self.rate_limit - self._spent,
            "reset": self.now() + self.window,
        }
        return status, extra | {f"x-ratelimit-{name}": value for name, value in state.items()}, content

    def _reply(self, method, url, path, headers, body):
        if path.startswith("/logs/"):
            logs = {f"/logs/{check.id}": check.log for home in self.repositories for check in home.checks}
            return 200, {"Content-Type": "text/plain; charset=utf-8"}, logs[path].encode()
        if ".git/" in path:
            return self._git(method, url, headers, body)
        if not headers.get("User-Agent") or headers.get("X-GitHub-Api-Version") != "2022-11-28":
            raise refusal(400, "The User-Agent or the API version is missing")
        query = dict(parse_qsl(url.query))
        call = Call(self, query, json.loads(body or "{}"), self._caller(path, headers.get("Authorization", "")))
        local = self._locate(call, method, path, url.query)
        if local.startswith("~/pulls") and not call.repository.has_pull_requests:
            raise refusal(404, "Not Found")
        for verb, pattern, handler in ROUTES:
            if verb == method and (match := pattern.fullmatch(local)):
                result = handler(call, *match.groups())
                break
        else:
            raise refusal(404, "Not Found")
        if headers.get("Accept") == "application/vnd.github.full+json":
            result["body_html"] = _with_signed_images(result["body"])
        answer = result if isinstance(result, Answer) else Answer(200, result)
        status, extra, content = _encoded(self._paged(answer, call, local, path))
        described = local.replace("~", "/repos/owner/name", 1)
        self._exchanges.add((method, described, tuple(query.items()), body, status, content))
        if method == "GET" and status == 200:
            # An ETag is good for one token only.
            extra["ETag"] = f'W/"{hashlib.sha256(headers["Authorization"].encode() + content).hexdigest()}"'
            if headers.get("If-None-Match") == extra["ETag"]:
                return 304, {"ETag": extra["ETag"]}, b""
        return status, extra, content

    def _caller(self, path, authorization):
        token = authorization.removeprefix("Bearer ")
        if _FOR_THE_APP.fullmatch(path):
            try:
                options = {"require": ["iss", "iat", "exp"], "verify_iat": False, "verify_exp": False}
                claims = jwt.decode(token, self._app_key, ["RS256"], options=options)
            except (jwt.PyJWTError, TypeError):
                raise refusal(401, "A JSON web token could not be decoded") from None
            if not claims["iat"] <= self.now() < claims["exp"] <= self.now() + 600:
                raise refusal(401, "The times of the JSON web token are not acceptable")
            return None
        account, expires = self.tokens.get(token, (None, 0))
        if expires <= self.now():
            raise refusal(401, "Bad credentials")
        return account

    def _named(self, name):
        for repository in sorted(self.repositories, key=lambda each: (each.name.lower() != name.lower(), -each.id)):
            if name.lower() in (str(repository.id), *map(str.lower, [repository.name, *repository.former_names])):
                return repository
        raise refusal(404, "Not Found")

    def _locate(self, call, method, path, query):
        if path.startswith("/repos/fork/") or not (
            match := re.fullmatch(r"(?:/repos/([^/]+/[^/]+)|/repositories/(\d+))(.*)", path)
        ):
            return path
        repository = call.repository = self._named(match[1] or match[2])
        if match[1] and match[1].lower() != repository.name.lower():
            location = f"{self.api_url}/repositories/{repository.id}{match[3]}" + (f"?{query}" if query else "")
            raise Answer(301 if method == "GET" else 307, {"message": "Moved Permanently"}, {"Location": location})
        return f"~{match[3]}"

    def _paged(self, answer, call, local, path):
        items = answer.content[answer.listing] if answer.listing else answer.content
        if not isinstance(items, list):
            return answer
        size, page = min(int(call.query.get("per_page", 30)), self.page_limit), int(call.query.get("page", 1))
        shown, headers = items[(page - 1) * size : page * size], dict(answer.headers)
        if page * size < len(items):
            path = local.replace("~", f"/repositories/{call.repository.id}", 1) if call.repository else path
            headers["Link"] = f'<{self.api_url}{path}?{urlencode({**call.query, "page": page + 1})}>; rel="next"'
        return Answer(answer.status, {**answer.content, answer.listing: shown} if answer.listing else shown, headers)

    def _git(self, method, url, headers, body):
        name, _, rest = url.path.lstrip("/").partition(".git/")
        scheme, _, credentials = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "basic":
            raise Answer(401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        caller, repository = self._caller("", b64decode(credentials).decode().partition(":")[2]), self._named(name)
        environment = GIT_ENVIRONMENT | {
            **{"GIT_PROJECT_ROOT": str(repository.folder), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": caller.login},
            **{"REQUEST_METHOD": method, "PATH_INFO": f"/{rest}", "QUERY_STRING": url.query},
            **{"CONTENT_TYPE": headers.get("Content-Type", ""), "GIT_PROTOCOL": headers.get("Git-Protocol", "")},
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True, check=False)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        extra = dict(line.split(": ", 1) for line in head.decode().splitlines())
        if rest == "git-receive-pack":
            self.pushed(repository)
        return int(extra.pop("Status", "200").split()[0]), extra, content


@cache
def _app_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _with_signed_images(body):
    """On github.com, a rendered text shows each upload from an address that needs no token."""
    signed = r'<img src="https://private-user-images.githubusercontent.com/1/2-\1.png?jwt=signed&amp;v=4">'
    return re.sub(r"!\[\]\(https://github.com/user-attachments/assets/([\w-]+)\)", signed, body)


def _encoded(answer):
    content = b"" if answer.content is None else json.dumps(answer.content).encode()
    return answer.status, {"Content-Type": "application/json; charset=utf-8", **answer.headers}, content


class _Handler(FakeHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        github, length = self.server.github, int(self.headers.get("Content-Length", 0))
        body = b"".join(self._chunks()) if "Transfer-Encoding" in self.headers else self.rfile.read(length)
        if self.path.startswith("/user-attachments/"):
            reply = github.download(self.server.origin, self.path, self.headers)
        else:
            reply = github.respond(self.command, self.path, self.headers, body) if len(body) >= length else None
        if reply is None:
            self.close_connection = True
            return
        status, headers, content = reply
        self.send_response_only(status)
        for name, value in {**headers, "Date": formatdate(github.now(), usegmt=True)}.items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
