"""A real Gitea on loopback, in a folder of its own.

`python -m tests.support.gitea` runs one with a sample repository until Ctrl-C.
`python -m tests.support.gitea COMMAND...` runs a command beside one, with its address and tokens in `GITEA_*`.
"""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx

from tests.executors.rig import PATH
from tests.support.home import eventually
from tests.support.network import free_port

PASSWORD = "only-for-tests"

SETTINGS = """\
WORK_PATH = {folder}
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
[webhook]
ALLOWED_HOST_LIST = loopback
DELIVER_TIMEOUT = 30
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[queue.repo_stats_update]
TYPE = dummy
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[packages]
ENABLED = false
[mirror]
ENABLED = false
[repository.signing]
SIGNING_KEY = none
[i18n]
LANGS = en-US
NAMES = English
[log]
LEVEL = Warn
"""


def find_program():
    return shutil.which("gitea", path=PATH)


class GiteaUser:
    """An account. `get`, `post` and the like take a path below /api/v1, give the JSON, and fail on an error."""

    def __init__(self, server, name, token):
        self.name, self.token, self.email = name, token, f"{name}@example.org"
        self.authorization = "Basic " + base64.b64encode(f"{name}:{token}".encode()).decode()
        """The header for git."""
        headers = {"Authorization": f"token {token}"}
        self.http = httpx.Client(base_url=server.api_url, headers=headers, timeout=60, trust_env=False, verify=False)

    def call(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path, /, **query):
        return self.call("GET", path, params=query or None)

    def post(self, path, /, **body):
        return self.call("POST", path, json=body)

    def put(self, path, /, **body):
        return self.call("PUT", path, json=body)

    def patch(self, path, /, **body):
        return self.call("PATCH", path, json=body)

    def delete(self, path, /):
        return self.call("DELETE", path)


class GiteaRepository:
    """`path` is where its API is, as in `alice.post(f"{repository.path}/issues", title="Hello")`."""

    def __init__(self, server, details):
        self.server, self.id, self.full_name = server, details["id"], details["full_name"]
        self.owner, self.name = self.full_name.split("/")
        self.path, self.clone_url = f"/repos/{self.full_name}", details["clone_url"]

    def allow(self, user, permission="write"):
        self.server.admin.put(f"{self.path}/collaborators/{user.name}", permission=permission)

    def url_for(self, user):
        """A clone URL that carries the user's token."""
        return self.clone_url.replace("://", f"://{user.name}:{user.token}@")

    def commit(self, user, files, message="Change files", **where):
        """Writes `{path: text}` and gives the commit's id. `where` is `branch` and `new_branch`."""
        changes = []
        for path, text in files.items():
            old = user.http.get(f"{self.path}/contents/{path}", params={"ref": where.get("branch", "main")})
            how = {"operation": "update", "sha": old.json()["sha"]} if old.is_success else {"operation": "create"}
            changes.append(how | {"path": path, "content": base64.b64encode(text.encode()).decode()})
        return user.post(f"{self.path}/contents", files=changes, message=message, **where)["commit"]["sha"]

    def add_git_hook(self, name, script):
        """Returns the folder that it runs in."""
        folder = self.server._folder / f"data/gitea-repositories/{self.full_name}.git"
        hook = folder / f"hooks/{name}.d/test"
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)
        return folder

    def add_webhook(self, url, secret, events):
        config = {"url": url, "content_type": "json", "secret": secret}
        return self.server.admin.post(f"{self.path}/hooks", type="gitea", active=True, config=config, events=events)


class GiteaServer:
    """Tests share the server and its users. Each makes its own organization and repositories."""

    def __enter__(self):
        # It refuses to run as root.
        self._account = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="mandated-gitea-"))
        self._process, self._users = None, {}
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for user in self._users.values():
            user.http.close()
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def user(self, name):
        """The account of that name, which is made when it is first asked for."""
        if name not in self._users:
            email = f"{name}@example.org"
            self.admin.post("/admin/users", username=name, email=email, password=PASSWORD, must_change_password=False)
            self._users[name] = GiteaUser(self, name, self.create_token(name))
        return self._users[name]

    def create_token(self, name, scopes=("all",)):
        body = {"name": uuid4().hex, "scopes": list(scopes)}
        return self.admin.call("POST", f"/users/{name}/tokens", json=body, auth=(name, PASSWORD))["sha1"]

    def create_organization(self):
        return self.admin.post("/orgs", username=f"acme-{uuid4().hex[:8]}")["username"]

    def create_team(self, organization, name, *members):
        """One that may write to all of the organization's repositories. Gives its path in the API."""
        units = ["repo.code", "repo.issues", "repo.pulls"]
        team = {"name": name, "permission": "write", "units": units, "includes_all_repositories": True}
        path = f"/teams/{self.admin.post(f'/orgs/{organization}/teams', **team)['id']}"
        for member in members:
            self.admin.put(f"{path}/members/{self.user(member).name}")
        return path

    def create_repository(self, name="shop", *, owner=None, writers=("agent", "alice"), **options):
        """A public repository with a README on `main`, unless `private=True` or `auto_init=False`."""
        body = {"name": name, "auto_init": True, "default_branch": "main"} | options
        details = self.admin.post(f"/orgs/{owner or self.create_organization()}/repos", **body)
        repository = GiteaRepository(self, details)
        for writer in writers:
            repository.allow(self.user(writer))
        return repository

    def can_use_sha256(self):
        body = {"name": "probe", "object_format_name": "sha256"}
        return self.admin.http.post(f"/orgs/{self.create_organization()}/repos", json=body).is_success

    def log(self):
        return (self._folder / "log.txt").read_text()

    def _start(self):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.api_url = f"{self.url}/api/v1"
        settings, program = self._folder / "app.ini", self._folder / "gitea"
        settings.write_text(SETTINGS.format(folder=self._folder, port=port))
        # The clone may lie in a folder that other users cannot enter.
        try:
            program.hardlink_to(Path(find_program()).resolve())
        except OSError:
            shutil.copy(find_program(), program)
        if self._account:
            shutil.chown(self._folder, self._account)
            shutil.chown(settings, self._account)
        gitea = [program, "--config", settings]
        # For SHA-256 ids it needs git 2.42 or newer, and conda-forge puts one beside it.
        path = f"{Path(find_program()).resolve().parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(self._folder), "USER": self._account or "git"}
        how = {"user": self._account, "cwd": self._folder, "env": env, "stdin": subprocess.DEVNULL}
        # The account is made first, since a server that is starting would compete for the database.
        subprocess.run([*gitea, "migrate"], check=True, stdout=subprocess.DEVNULL, **how)
        account = ["--admin", "--username=owner", "--email=owner@example.org", f"--password={PASSWORD}"]
        create = [*gitea, "admin", "user", "create", *account, "--access-token", "--access-token-scopes=all"]
        said = subprocess.check_output([*create, "--must-change-password=false"], text=True, **how)
        with (self._folder / "log.txt").open("wb") as log:
            self._process = subprocess.Popen([*gitea, "web"], stdout=log, stderr=log, start_new_session=True, **how)
        eventually(lambda: self._process.poll() is not None or _listens(port), 120)
        assert self._process.poll() is None, self.log()
        token = next(line.split()[-1] for line in said.splitlines() if line.startswith("Access token"))
        self.admin = self._users["owner"] = GiteaUser(self, "owner", token)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(command):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), GiteaServer() as server:
        facts = {
            "GITEA_URL": server.url,
            "GITEA_REPOSITORY": server.create_repository().full_name,
            "GITEA_PASSWORD": PASSWORD,
            "GITEA_TOKEN": server.user("agent").token,
            "GITEA_ALICE_TOKEN": server.user("alice").token,
            "GITEA_OWNER_TOKEN": server.admin.token,
        }
        if command:
            return subprocess.call(command, env=os.environ | facts)
        print("\n".join(f"export {name}={value}" for name, value in facts.items()), flush=True)
        signal.pause()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
