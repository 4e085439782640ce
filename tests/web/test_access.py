import httpx
import pytest

from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.web.app import build_app
from mandated.web.route import AppState
from mandated.web.routes import ROUTES
from tests.web.shop import POLICY, ROLES

# Spelled out apart from the table of routes, so that a slip there cannot pass.
FOR_LABELLERS = {"GET /label", "POST /api/decisions/{id}/label", "POST /api/decisions/label"}
ONLY_READ = {"POST /api/verify", "POST /api/policy/simulate", "POST /log/verdict", "POST /policy/simulation"}
NOTHING_WAITS = {
    "GET /api/changes/reconcile": 409,
    "GET /tickets/{id}/diff": 409,
    "GET /api/tickets/{id}/diff": 409,
    "GET /api/tickets/{id}/pushed": 404,
    "POST /api/policy/approve": 404,
    "POST /api/policy/withdraw": 404,
}
GIVEN = {
    "GET /api/why": {"subject": "T-1"},
    "GET /api/policy/explain": {"place": "inbox:web", "name": "alice"},
    "GET /policy/explain": {"place": "inbox"},
    "GET /why": {"subject": "D-7"},
    "GET /api/prompts/render": {"role": "router"},
    "GET /prompts/new": {"name": "identities"},
    "POST /api/decisions/{id}/label": {"label": "right"},
    "POST /api/decisions/label": {"csv": "id,label\nD-4,right"},
    "POST /api/tickets/stop": {"ids": ["T-2"]},
    "POST /api/tickets/retry": {"ids": ["T-3"]},
    "POST /api/policy/simulate": {"toml": POLICY},
    "POST /policy/simulation": {"toml": ""},
    "POST /api/prompts/{name:path}": {"text": "Be brief.", "base": 0},
    "POST /api/policy/approve": {"hash": "0" * 7},
    "POST /api/policy/withdraw": {"hash": "0" * 7},
    "POST /api/redact": {"keys": ["inbox:6"], "yes": True},
}


def allowed(name):
    if name in FOR_LABELLERS:
        return ("analyst", "operator")
    commands = (name.startswith("POST") and name not in ONLY_READ) or name == "GET /prompts/new"
    return ("operator",) if commands else ROLES


def example(route, version, reply):
    id = {"stop": "T-2", "retry": "T-3", "reevaluate": "D-8", "dismiss": "D-9", "label": "D-4", "withdraw": reply}
    path = route.path.replace("{name:path}", "team/delivery").format(id=id.get(route.path.split("/")[-1], "T-1"))
    of_version = {"GET /api/policy/diff": {"old": version}, "POST /api/policy/apply": {"toml": POLICY, "base": version}}
    fields = (GIVEN | of_version).get(f"{route.method} {route.path}", {})
    return {"method": route.method, "url": path, "params" if route.method == "GET" else "json": fields}


def test_every_route_answers_exactly_the_roles_that_it_should(shop_with_a_past):
    shop = shop_with_a_past
    version, head = (shop["auditor"].get("/api/status").json()[name] for name in ("policy", "head"))
    reply = shop.mandated.rows("replies", "--state", "waiting")[0]["id"]
    form = shop[None].get("/").text
    for role in (None, "auditor", "analyst", "operator"):
        for route in ROUTES:
            name = f"{route.method} {route.path}"
            done = NOTHING_WAITS.get(name, 200)
            response = shop[role].request(**example(route, version, reply))
            assert response.status_code == (401 if role is None else done if role in allowed(name) else 403), (
                role,
                name,
            )
            if role is None:
                assert response.text == form or list(response.json()) == ["error"]
        if role in (None, "auditor"):
            assert shop["auditor"].get("/api/status").json()["head"] == head
    assert "alice" not in form


def test_the_app_has_no_other_route_that_skips_the_table(shop):
    app = build_app(AppState(Installation(Home(shop.mandated.path), {})))

    others = {route.path for route in app.routes} - {route.path for route in ROUTES}

    signing_in = {"/sign-in", "/sign-in/provider", "/sign-in/callback", "/sign-in/finish", "/sign-out"}
    assert others == {"/healthz", "/hooks/{source:path}", "/{rest:path}", *signing_in}
    assert shop[None].get("/healthz").json() == {"ok": True}
    for method, path in (("POST", "/sign-out"), ("GET", "/nowhere"), ("GET", "/api/nowhere"), ("PUT", "/api/pause")):
        assert shop[None].request(method, path).status_code == 401


@pytest.mark.parametrize("header", ["Bearer", "Bearer mandated_00", "Basic YTpi", b"Bearer \xe9"])
def test_a_bad_token_is_refused(shop, header):
    response = shop[None].get("/api/tickets", headers={"authorization": header})

    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_a_token_counts_only_in_the_header(shop):
    assert shop[None].get("/api/tickets", params={"token": shop.tokens["operator"]}).status_code == 401


def test_a_token_is_stored_as_a_digest_and_revoked_at_once(shop):
    mandated = shop.mandated
    token = mandated("token", "create", "mei", "--role", "auditor", "--reason", "The yearly audit.").out.strip()
    bearer = {"authorization": f"Bearer {token}"}
    assert shop[None].get("/api/whoami", headers=bearer).json() == {
        "name": "mei",
        "role": "auditor",
        "kind": "token",
        "expires_at": None,
    }
    assert "mei" in [row["name"] for row in mandated.rows("token", "list")]
    assert not any(token.encode() in file.read_bytes() for file in mandated.path.rglob("*") if file.is_file())
    assert "already" in mandated("token", "create", "mei", "--role", "operator", status=1).err

    mandated("token", "revoke", "mei")

    assert shop[None].get("/api/whoami", headers=bearer).status_code == 401
    assert "there is no token named mei" in mandated("token", "revoke", "mei", status=1).err
    events = mandated.rows("log", "--type", "token")
    assert [each["type"] for each in events if each["data"]["name"] == "mei"] == ["token.created", "token.revoked"]


def test_a_tokens_name_is_checked(shop):
    assert "a token's name" in shop.mandated("token", "create", "a b", "--role", "auditor", status=1).err


def test_a_session_needs_both_its_cookie_and_its_key(shop):
    def sign_in(**headers):
        response = httpx.post(f"{shop.url}/sign-in", json={"token": shop.tokens["auditor"] + "\n"}, headers=headers)
        return response.headers["set-cookie"], response.json()["key"]

    def status(**headers):
        return httpx.get(f"{shop.url}/api/tickets", headers=headers).status_code

    (setting, key), (_, other_key) = sign_in(), sign_in()
    cookie = setting.partition(";")[0]

    assert status(cookie=cookie, **{"x-panel-key": key}) == 200
    assert status(cookie=cookie) == status(**{"x-panel-key": key}) == 401
    assert status(cookie=cookie, **{"x-panel-key": other_key}) == 401
    assert {"httponly", "samesite=strict"} <= set(setting.lower().split("; "))
    assert shop.tokens["auditor"] not in setting + key
    assert "Secure" not in setting
    assert "Secure" in sign_in(host="panel.example.org", origin="https://panel.example.org")[0]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_a_post_from_another_origin_is_refused(shop, headers):
    assert shop["operator"].post("/api/pause", headers=headers).status_code == 403
    assert shop[None].post("/sign-in", json={"token": shop.tokens["operator"]}, headers=headers).status_code == 403
    assert not shop["operator"].get("/api/status").json()["paused"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8700", 200),
        ("[::1]:8700", 200),
        ("panel.example.org", 200),
        ("rebound.example", 403),
        ("127.0.0.1.rebound.example:8700", 403),
        ("localhost.rebound.example", 403),
    ],
)
def test_only_known_host_names_reach_the_panel_but_any_reaches_the_hooks(shop, host, status):
    named = {"host": host}

    assert shop["auditor"].get("/", headers=named).status_code == status
    assert shop[None].get("/healthz", headers=named).status_code == 200
    assert shop[None].post("/hooks/none", headers=named).json() == {"error": "there is no such Source"}


def test_a_slash_after_a_hooks_address_changes_nothing(shop):
    assert shop[None].post("/hooks/inbox/").json() == shop[None].post("/hooks/inbox").json()


def test_bodies_are_bounded(shop):
    assert shop[None].post("/sign-in", json={"token": "x" * 2_000}).status_code == 413
    assert shop["auditor"].post("/api/policy/simulate", json={"toml": "#" * 5 * 1024**2}).status_code == 413


@pytest.mark.anyio
async def test_without_a_service_it_reads_and_refuses_to_write(shop):
    home = Home(shop.mandated.path)
    transport = httpx.ASGITransport(build_app(AppState(Installation(home, {}))))
    async with httpx.AsyncClient(transport=transport, base_url=shop.url, headers=shop["operator"].headers) as client:
        assert len((await client.get("/api/tickets")).json()) == 3
        assert (await client.get("/metrics")).status_code == 200
        assert "Read only" in (await client.get("/health")).text
        for path in ("/api/pause", "/api/decisions/dismiss", "/hooks/inbox"):
            assert (await client.post(path)).status_code == 503
    home.close()
