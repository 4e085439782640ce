"""Sessions, tokens that expire, and signing in through a real OpenID Connect provider: Gitea."""

import re
import shutil
import socket
import sqlite3
from contextlib import asynccontextmanager, closing
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import anyio.to_thread
import httpx
import msgspec
import pytest
from playwright.sync_api import expect

from eventlog.instants import after
from mandated.commands import tokens
from mandated.home import oidc
from mandated.home.clock import wall_clock
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.web import sessions
from mandated.web.app import build_app
from mandated.web.route import AppState
from mandated.web.routes import ROUTES
from tests.support.gitea import PASSWORD
from tests.support.home import INBOX, POLICY, Mandated
from tests.support.network import free_port

PANEL = "https://agents.example.org"
DISCOVERY = "/.well-known/openid-configuration"


class Provider:
    """mei is in the teams platform and audit, ada only in audit, and sam in none."""

    def __init__(self, gitea):
        self.gitea, self.url, self.organization, self._browsers = gitea, gitea.url, gitea.create_organization(), {}
        self.ids = {name: gitea.user(name).get("/user")["id"] for name in ("mei", "ada", "sam")}
        for team, members in {"platform": ["mei"], "audit": ["mei", "ada"]}.items():
            made = gitea.admin.post(
                f"/orgs/{self.organization}/teams", name=team, permission="read", units=["repo.code"]
            )
            for name in members:
                gitea.admin.put(f"/teams/{made['id']}/members/{name}")
        self.client = self.register(PANEL)

    def register(self, panel):
        body = {"name": panel, "confidential_client": True, "redirect_uris": [f"{panel}/sign-in/callback"]}
        return self.gitea.admin.post("/user/applications/oauth2", **body)

    def authorize(self, url, name):
        """Where the provider sends this person back to."""
        with httpx.Client(base_url=self.url, cookies=self._browsers.get(name), trust_env=False, verify=False) as http:
            if name not in self._browsers:
                http.post(
                    "/user/login", data=fields_of(http.get("/user/login")) | {"user_name": name, "password": PASSWORD}
                )
                self._browsers[name] = http.cookies
            response = http.get(url)
            if not response.is_redirect:
                response = http.post("/login/oauth/grant", data=fields_of(response) | {"granted": "true"})
        return response.headers["location"]

    def config(self, more="", panel=PANEL, client=None, operator="platform", auditor="audit"):
        return f"""{INBOX}
[server]
listen = "127.0.0.1:0"
{f'panel_url = "{panel}"' if panel else ""}
[server.oidc]
issuer = "{self.url}"
client_id = "{(client or self.client)["client_id"]}"
client_secret_env = "OIDC_SECRET"
roles = {{operator = ["{self.organization}:{operator}"], auditor = ["{self.organization}:{auditor}"]}}
{more}
"""


def fields_of(page):
    return {name: unescape(value) for name, value in re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text)}


@pytest.fixture(scope="module")
def provider(gitea):
    return Provider(gitea)


@pytest.fixture
def edits(monkeypatch):
    """By the end of its URL, a function that changes one of the provider's answers, as another provider's differ."""
    changes, ask = {}, oidc._ask

    async def edited(url, kind, *more):
        answer = msgspec.to_builtins(await ask(url, kind, *more))
        edit = next((edit for end, edit in changes.items() if url.endswith(end)), dict)
        return msgspec.convert(edit(answer), kind)

    monkeypatch.setattr(oidc, "_ask", edited)
    return changes


@pytest.fixture(scope="module")
def first_home(provider, tmp_path_factory):
    secret = {"OIDC_SECRET": provider.client["client_secret"]}
    mandated = Mandated(tmp_path_factory.mktemp("sign-in"), provider.config(), env=secret)
    mandated.tokens = {role: create(mandated, role, role) for role in ("operator", "metrics")}
    mandated.tokens["brief"] = create(mandated, "brief", "auditor", "--expires", "2h")
    return mandated


@pytest.fixture
def home(first_home, tmp_path, monkeypatch):
    monkeypatch.setattr(first_home, "path", shutil.copytree(first_home.path, tmp_path / "home"))
    return first_home


def create(mandated, name, role, *options):
    return mandated("token", "create", name, "--role", role, *options).out.strip()


@asynccontextmanager
async def panel(mandated, **environ):
    """A client of a new service, which stands behind a proxy that ends TLS."""
    installation = Installation(Home(mandated.path), mandated.env | environ)
    transport = httpx.ASGITransport(build_app(AppState(installation)))
    base = PANEL.replace("https", "http") if installation.config.server.oidc else "http://localhost"
    async with httpx.AsyncClient(transport=transport, base_url=base) as client:
        yield client
    installation.home.close()


def session_of(response):
    assert response.status_code == 200, response.text
    return {"cookie": response.headers["set-cookie"].partition(";")[0], "x-panel-key": response.json()["key"]}


async def whoami(client, headers):
    response = await client.get("/api/whoami", headers=headers)
    return response.json() if response.status_code == 200 else response.status_code


async def visit_provider(client, provider, name, **changed):
    """What the callback page would send. `changed` replaces values in the request that the provider gets."""
    started = (await client.post("/sign-in/provider")).json()
    back = urlsplit(provider.authorize(httpx.URL(started["url"]).copy_merge_params(changed), name))
    assert back._replace(query="").geturl() == f"{PANEL}/sign-in/callback"
    answer = dict(parse_qsl(back.query))
    return {"code": answer["code"], "state": answer["state"], "attempt": started["attempt"]}


async def sign_in_as(client, provider, name, **changed):
    return await client.post("/sign-in/finish", json=await visit_provider(client, provider, name, **changed))


def hours_later(monkeypatch, hours):
    for module in (tokens, sessions):
        monkeypatch.setattr(module, "wall_clock", lambda: after(wall_clock(), hours * 3600))


@pytest.mark.anyio
async def test_signing_out_ends_that_session_for_good(each_database):
    token = await anyio.to_thread.run_sync(create, each_database, "mei", "operator")
    async with panel(each_database) as client:
        ended, other = [session_of(await client.post("/sign-in", json={"token": token})) for _ in range(2)]
        backup = each_database.one("backup")["backup"]
        assert (await client.post("/sign-out", headers=ended)).status_code == 200
        assert await whoami(client, ended) == 401
    async with panel(each_database) as restarted:
        assert await whoami(restarted, ended) == 401
        assert (await whoami(restarted, other))["name"] == "mei"

    await anyio.to_thread.run_sync(each_database, "restore", backup)

    async with panel(each_database) as restored:
        assert await whoami(restored, ended) == 401
        assert (await whoami(restored, {"authorization": f"Bearer {token}"}))["name"] == "mei"


@pytest.mark.anyio
async def test_people_can_sign_in_while_the_database_takes_no_writes(home):
    with closing(sqlite3.connect(home.path / "mandated.db")) as database:
        database.execute("CREATE TRIGGER no_room BEFORE INSERT ON sessions BEGIN SELECT RAISE(ABORT, 'full'); END")
    async with panel(home) as client:
        session = session_of(await client.post("/sign-in", json={"token": home.tokens["operator"]}))
        assert (await whoami(client, session))["role"] == "operator"
        await client.post("/sign-out", headers=session)
        assert await whoami(client, session) == 401


@pytest.mark.anyio
async def test_a_token_and_its_sessions_expire(home, monkeypatch):
    bearer = {"authorization": f"Bearer {home.tokens['brief']}"}
    async with panel(home) as client:
        session = session_of(await client.post("/sign-in", json={"token": home.tokens["brief"]}))
        hours_later(monkeypatch, 1)
        assert await whoami(client, bearer) == await whoami(client, session) != 401
        hours_later(monkeypatch, 2)
        assert await whoami(client, bearer) == await whoami(client, session) == 401
    assert [row["name"] for row in home.rows("token", "list") if row["expired"]] == ["brief"]


@pytest.mark.parametrize(("expires", "cause"), [("2020-01-01", "not in the future"), ("soon", "not a time")])
def test_a_bad_expiry_is_refused(home, expires, cause):
    assert cause in home("token", "create", "x", "--role", "auditor", "--expires", expires, status=1).err


@pytest.mark.anyio
async def test_the_role_metrics_reads_the_metrics_and_nothing_else(home):
    bearer = {"authorization": f"Bearer {home.tokens['metrics']}"}
    async with panel(home) as client:
        for route in ROUTES:
            path = route.path.replace("{", "").replace("}", "")
            response = await client.request(route.method, path, headers=bearer)
            assert response.status_code == (200 if path == "/metrics" else 403), path
        assert (await client.post("/sign-in", json={"token": home.tokens["metrics"]})).status_code == 403


@pytest.mark.anyio
async def test_groups_give_the_highest_of_their_roles(home, provider):
    async with panel(home) as client:
        found = [await whoami(client, session_of(await sign_in_as(client, provider, name))) for name in ("mei", "ada")]
        refused = await sign_in_as(client, provider, "sam")

    assert [(each["name"], each["role"], each["kind"]) for each in found] == [
        ("mei@example.org", "operator", "account"),
        ("ada@example.org", "auditor", "account"),
    ]
    assert (refused.status_code, "set-cookie" in refused.headers) == (403, False)
    assert "sam@example.org is in no group that has a role" in refused.text


@pytest.mark.anyio
async def test_the_user_info_can_give_nested_groups_but_no_unverified_address(home, provider, edits, monkeypatch):
    home.configure(provider.config('groups_claim = "realm.roles"'))
    id_claims = oidc.Provider._id_claims

    async def only_the_subject(*arguments):
        return {"sub": (await id_claims(*arguments))["sub"]}

    monkeypatch.setattr(oidc.Provider, "_id_claims", only_the_subject)
    info = {"realm": {"roles": [f"{provider.organization}:audit"]}, "email": "mei@example.org", "email_verified": False}
    async with panel(home) as client:
        edits["/userinfo"] = lambda claims: claims | info
        found = await whoami(client, session_of(await sign_in_as(client, provider, "sam")))
        assert (found["name"], found["role"]) == (str(provider.ids["sam"]), "auditor")
        edits["/userinfo"] = lambda claims: claims | info | {"sub": "0"}
        assert "another account" in (await sign_in_as(client, provider, "sam")).text


@pytest.mark.anyio
async def test_an_answer_counts_once_and_only_for_the_attempt_that_asked_for_it(home, provider):
    async with panel(home) as client:
        answer, other = [await visit_provider(client, provider, name) for name in ("mei", "ada")]

        async def error(sent):
            return (await client.post("/sign-in/finish", json=sent)).json().get("error")

        assert "not started in this tab" in await error(answer | {"attempt": other["attempt"]})
        assert "not started in this tab" in await error(answer | {"attempt": ""})
        assert "status 400" in await error(answer | {"code": other["code"]}), "the provider checks PKCE"
        assert "nonce" in (await sign_in_as(client, provider, "mei", nonce="another")).text
        assert "access_denied" in await error(answer | {"code": "", "error": "access_denied"})
        answer = await visit_provider(client, provider, "mei")
        assert await error(answer) is None
        assert "status 400" in await error(answer)


@pytest.mark.anyio
async def test_an_id_token_with_a_wrong_signature_is_refused(home, provider, edits):
    edits["/access_token"] = lambda answer: answer | {"id_token": answer["id_token"][:-10] + "A" * 10}
    async with panel(home) as client:
        assert "ID token is not valid" in (await sign_in_as(client, provider, "mei")).text


@pytest.mark.anyio
async def test_an_accounts_session_ends_with_its_time_its_role_or_the_client_secret(home, provider, monkeypatch):
    async with panel(home) as client:
        mei, ada = [session_of(await sign_in_as(client, provider, name)) for name in ("mei", "ada")]
    async with panel(home, OIDC_SECRET="another") as client:
        assert await whoami(client, mei) == 401
        assert "`client_id` and the client secret" in (await sign_in_as(client, provider, "mei")).text
    home.configure(provider.config(operator="owners", auditor="platform"))
    async with panel(home) as client:
        hours_later(monkeypatch, 7)
        assert ((await whoami(client, mei))["role"], await whoami(client, ada)) == ("auditor", 401)
        hours_later(monkeypatch, 8)
        assert await whoami(client, mei) == 401


@pytest.mark.anyio
async def test_while_the_provider_is_down_tokens_still_work(home, provider):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        home.configure(provider.config().replace(provider.url, f"http://127.0.0.1:{not_listening.getsockname()[1]}"))
        async with panel(home) as client:
            failed = await client.post("/sign-in/provider")

            assert (failed.status_code, "does not answer" in failed.text) == (502, True)
            assert (await client.post("/sign-in", json={"token": home.tokens["operator"]})).status_code == 200


@pytest.mark.anyio
async def test_at_another_address_than_the_panels_it_says_where_to_go(home):
    async with panel(home) as client:
        elsewhere = {"host": "localhost:8700", "origin": "http://localhost:8700"}
        assert f"open the panel at {PANEL}" in (await client.post("/sign-in/provider", headers=elsewhere)).text
        proxied = {"host": "127.0.0.1:8700", "origin": PANEL, "sec-fetch-site": "same-origin"}
        assert (await client.post("/sign-in/provider", headers=proxied)).status_code == 200


def test_doctor_checks_the_provider(home, provider, edits, monkeypatch):
    def finding():
        (found,) = [row for row in home.rows("doctor", status=None) if row["subject"] == "sign-in"]
        return f"{found['level']}: {found['message']}"

    assert finding().startswith("ok")
    edits[DISCOVERY] = lambda found: found | {"issuer": "https://id.example.org"}
    assert finding().startswith(f"problem: {provider.url}: it calls itself https://id.example.org")
    monkeypatch.setattr(home, "env", {})
    assert "`client_secret_env` names is not set" in finding()
    home.configure(provider.config().replace(provider.url, "http://id.example.org"))
    assert "`issuer` must be an https URL" in home("status", status=1).err


def test_a_person_signs_in_with_a_browser_and_approves_a_proposal(home, provider, browser, monkeypatch):
    # The client is registered with the panel's address, so that has to be known before the service starts.
    address = f"127.0.0.1:{free_port()}"
    client = provider.register(f"http://{address}")
    home.configure(provider.config(panel=None, client=client).replace("127.0.0.1:0", address))
    monkeypatch.setattr(home, "env", {"OIDC_SECRET": client["client_secret"]})
    with home.serving() as served, browser.new_context(base_url=served.url) as context:
        # Gitea's forms work without its large scripts and styles.
        context.route(f"{provider.url}/assets/**", lambda route: route.abort())
        for allowed in ('"carol"', '"carol", "dana"'):
            home.apply("changes.second_person = true\n" + POLICY.replace('"carol"', allowed))
        page = context.new_page()
        page.goto("/sign-in/callback?code=1&state=2")
        expect(page.get_by_text("not started in this tab")).to_be_visible()

        page.goto("/policy")
        page.get_by_role("button", name="single sign-on").click()
        page.locator("#user_name").fill("mei")
        page.locator("#password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Authorize Application").click()
        expect(page.locator("#holder")).to_have_text("mei@example.org operator")
        assert page.url == f"{served.url}/policy"

        page.get_by_role("button", name="Approve").click()
        page.get_by_role("dialog").get_by_role("button", name="Approve").click()
        expect(page.get_by_text("approved by mei@example.org (account)")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()

    approver = home.rows("log", "--type", "policy.changed")[-1]["data"]["approved_by"]
    account = f"{provider.url}#{provider.ids['mei']}"
    assert approver == {"actor": "mei@example.org", "kind": "account", "account": account}
