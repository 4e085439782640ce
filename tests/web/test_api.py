import csv
import io
import re
from html import unescape
from pathlib import Path

import httpx
import pytest
from jsonschema import Draft202012Validator

from mandated.web.routes import API, PANEL
from tests.support.home import Mandated, eventually, message
from tests.web.shop import POLICY, open_shop, stock


@pytest.mark.parametrize(
    ("url", "command"),
    [
        ("/api/tickets", "tickets"),
        ("/api/tickets?phase=failed&phase=awaiting_answer&sender=ALICE", "tickets --phase failed"),
        ("/api/decisions?would_accept=true&rule=slow-pages&sender=", "decisions --would-accept --rule slow-pages"),
        ("/api/decisions?unmatched=true", "decisions --unmatched"),
        ("/api/decisions?at=30", "decisions --at 30"),
        ("/api/decisions/sample?size=3&seed=7", "decisions --sample 3 --seed 7"),
        ("/api/triggers?since=4d&until=1d", "triggers --since 4d --until 1d"),
        ("/api/replies?ticket=T-2", "replies --ticket T-2"),
        ("/api/log?type=mandate", "log --type mandate"),
        ("/api/policy/history", "policy history"),
        ("/api/prompts", "prompt list"),
    ],
)
def test_a_list_is_what_the_command_prints(shop, url, command):
    assert shop["auditor"].get(url).json() == shop.mandated.rows(*command.split()) != []


@pytest.mark.parametrize(
    ("url", "command"),
    [
        ("/api/why?subject=inbox:7", "why inbox:7"),
        ("/api/report", "report"),
        ("/api/prompts/render?role=router", "prompt render router"),
        ("/api/prompts/render?role=executor&ticket=T-1", "prompt render executor T-1"),
    ],
)
def test_an_answer_is_what_the_command_prints(shop, url, command):
    assert shop["auditor"].get(url).json() == shop.mandated.one(*command.split())


@pytest.mark.parametrize("name", ["tickets", "decisions", "triggers", "replies", "log"])
@pytest.mark.parametrize("size", [1, 4])
def test_following_the_links_gives_every_row_once(shop, name, size):
    rows, url = [], f"/api/{name}?limit={size}"
    while url:
        response = shop["auditor"].get(url)
        rows, url = response.json() + rows, response.links.get("next", {}).get("url")

    assert rows == shop.mandated.rows(name)


@pytest.mark.parametrize(
    ("line", "body", "status", "cause"),
    [
        ("GET /api/tickets?sendr=alice", None, 400, "did you mean `sender`"),
        ("GET /api/tickets?phase=done", None, 400, "`phase` cannot be `done`; did you mean"),
        ("GET /api/tickets?since=whenever", None, 400, "is not a time"),
        ("GET /api/tickets?limit=5000", None, 400, "<= 1000"),
        ("GET /api/tickets?before=99999999999999999999", None, 400, "before"),
        ("GET /api/tickets?sender=a%00", None, 400, "NUL"),
        ("GET /api/tickets?at=99999", None, 400, "the log ends at"),
        ("GET /api/tickets/T-99", None, 404, "there is no Ticket T-99"),
        ("GET /api/why", None, 400, "subject"),
        ("GET /api/why?subject=inbox:99", None, 404, "inbox:99"),
        ("GET /api/log?type=decison", None, 400, "the nearest is"),
        ("GET /api/prompts/render?role=router&ticket=T-1", None, 400, "the same for every Ticket"),
        ("POST /api/replies/1/withdraw", None, 404, "there is no reply 1"),
        ("POST /api/replies/x/withdraw", None, 400, "int"),
        ("POST /api/redact", b'{"keys": ["inbox:99"]}', 404, "there is no Trigger"),
        ("GET /api/pause", None, 405, "POST"),
        ("PROPFIND /api/pause", None, 405, "this takes POST"),
        ("PUT /hooks/inbox", None, 405, "this takes POST"),
        ("POST /healthz", None, 405, "this takes GET"),
        ("GET /api/nowhere", None, 404, "nothing"),
        ("GET /api/no%0Awhere", None, 404, "nothing"),
        ("POST /api/decisions/label", b'{"csv": "id"}', 400, 'with "columns": {"label": "HEADER"}'),
        ("POST /api/decisions/label", b'{"csv": "id", "columns": {"label": "x"}}', 400, '{"label": "x"}: there is no'),
        ("POST /api/decisions/label", b'{"csv": "id", "columns": {"x": "id"}}', 400, '{"x": "id"}: there is no field'),
        ("POST /api/pause", b"reason=x", 400, "JSON object"),
        ("POST /api/pause", b"[" * 500, 400, "nested"),
        ("POST /api/decisions/dismiss?dry_run=true", None, 400, "in the body"),
        ("POST /api/decisions/dismiss", b'{"dryrun": true}', 400, "did you mean `dry_run`"),
        ("POST /api/decisions/D-1/dismiss", None, 409, "cannot be dismissed"),
        ("POST /api/decisions/D-1/label", b'{"label": "fine"}', 400, "cannot be `fine`"),
        ("POST /api/policy/simulate", b'{"toml": "mod = 1"}', 400, "did you mean `mode`"),
        ("POST /api/policy/apply", b'{"toml": ""}', 400, "base"),
        ("POST /api/policy/apply", b'{"toml": "", "base": "0"}', 409, "has changed since"),
        ("POST /api/prompts/team/delivery", b'{"text": "x", "base": 4}', 409, "at revision 0"),
        ("POST /api/prompts/team/delivery", b'{"base": 0}', 400, "text"),
        ("POST /api/verify", b'{"checkpoints": "x"}', 400, "mandated checkpoint"),
        ("POST /api/redact", b'{"sender": "mallory", "words": ["a"]}', 400, "so short"),
        ("POST /api/redact", b'{"sender": "mallory", "words": ["a"], "yes": true}', 400, "so short"),
        ("POST /api/redact", None, 400, "give either"),
    ],
)
def test_a_bad_request_is_told_its_cause(shop, line, body, status, cause):
    response = shop["operator"].request(*line.split(), content=body)

    assert response.status_code == status
    assert cause in response.json()["error"]


def test_the_doctor_finds_what_the_command_finds(shop):
    assert shop["operator"].post("/api/doctor").json() == shop.mandated.rows("doctor", status=None) != []


def test_a_decision_that_never_met_the_rules_is_not_said_to_have_matched_none(shop):
    pages = {id: shop["analyst"].get("/label", params={"id": id}).text for id in ("D-1", "D-7", "D-8", "D-9")}

    assert [id for id, page in pages.items() if "It matched none" in page] == ["D-8"]


def test_labels_are_taken_from_a_download_that_was_filled_in(own_shop):
    analyst = own_shop["analyst"]
    rows = list(csv.DictReader(io.StringIO(analyst.get("/api/decisions.csv?would_accept=true").text.lstrip("\ufeff"))))
    writer = csv.DictWriter(filled := io.StringIO(), [*rows[0], "Verdict"])
    writer.writeheader()
    writer.writerows(row | {"Verdict": word} for row, word in zip(rows, ("Right", "fine", ""), strict=True))
    body = {"csv": "\ufeff" + filled.getvalue(), "columns": {"label": "Verdict"}}

    first, again = (analyst.post("/api/decisions/label", json=body).json() for _ in range(2))

    counts, problem = {"empty": 1, "rejected": 1}, "line 3: `label` must be right, wrong or empty, not 'fine'"
    assert first == {"labelled": 1, "unchanged": 0, **counts, "messages": [problem]}
    assert again == {"labelled": 0, "unchanged": 1, **counts, "messages": [problem]}
    assert [row["id"] for row in own_shop.mandated.rows("decisions", "--label", "right")] == ["D-4"]
    assert analyst.post("/api/decisions/label", json={"csv": "id\nD-5"}).status_code == 400


def test_an_address_that_only_takes_posts_gives_a_browser_a_page(shop):
    response = shop["auditor"].get("/sign-in")

    assert (response.status_code, response.headers["allow"]) == (405, "POST")
    assert "<html" in response.text
    assert "this takes POST" in response.text


def test_only_the_first_rejected_labels_are_explained(shop):
    answer = shop["analyst"].post("/api/decisions/label", json={"csv": "id,label\n" + "D-4,fine\n" * 1_500}).json()

    assert (answer["rejected"], len(answer["messages"])) == (1_500, 1_000)


def test_the_openapi_document_describes_every_route(shop):
    paths = shop["auditor"].get("/api/openapi.json").json()["paths"]
    operations = [(path, operation) for path, methods in paths.items() for operation in methods.values()]

    assert len({operation["operationId"] for _, operation in operations}) == len(API)
    for path, operation in operations:
        assert operation["summary"]
        assert [each["name"] for each in operation["parameters"] if each["in"] == "path"] == re.findall("{(.*)}", path)
        for parameter in operation["parameters"]:
            Draft202012Validator.check_schema(parameter["schema"])
    body = paths["/api/decisions/{id}/label"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert Draft202012Validator(body).is_valid({"label": "right", "reason": "Plainly."})
    assert not Draft202012Validator(body).is_valid({"label": "fine"})


def test_the_manual_names_every_route(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/reference/api.md").read_text("utf-8")

    assert [route.path for route in API if f"{route.method} {route.path.replace(':path', '')}`" not in manual] == []


def test_exports_and_checkpoints_verify_offline(shop):
    mandated, client = shop.mandated, shop["auditor"]
    checkpoint = mandated.write("checkpoint.json", client.get("/api/checkpoint").content)

    whole = mandated.write("log.jsonl", client.get("/api/export?texts=true").content)
    one = mandated.write("T-1.jsonl", client.get("/api/export?ticket=t-1").content)

    assert mandated.one("verify", whole, "--checkpoint", checkpoint)["texts"] > 0
    assert mandated.one("verify", one)["ticket"] == "T-1"
    verdict = client.post("/api/verify", json={"checkpoints": checkpoint.read_text(), "decisions": True}).json()
    assert (verdict["ok"], verdict["decisions"], verdict["checkpoint"]) == (True, 10, verdict["events"])


def test_the_changes_page_offers_an_evidence_pack_of_its_period(shop):
    page = shop["auditor"].get("/changes", params={"since": "2020-01", "until": "2020-03", "flagged": "true"}).text
    response = shop["auditor"].get(unescape(re.search(r'href="(/api/evidence[^"]*)"', page)[1]))

    assert "evidence-2020-01-01-to-2020-04-01.zip" in response.headers["content-disposition"]
    assert shop.mandated.one("verify", shop.mandated.write("q1.zip", response.content))["changes"] == 0
    assert shop["auditor"].get("/api/evidence?since=soon").status_code == 400


def test_an_operator_commands_in_the_name_of_the_token(tmp_path, database):
    with open_shop(stock(tmp_path, database)) as shop:
        mandated, client = shop.mandated, shop["operator"]

        assert client.post("/api/tickets/T-1/stop", json={"reason": "Not wanted."}).json()["outcome"] == "stopped"
        assert mandated.rows("log", "--type", "ticket.ended")[0]["data"]["by"]["actor"] == "the-operator"
        assert client.post("/api/tickets/T-1/stop").json()["changed"] is False

        chosen = client.post("/api/decisions/dismiss", json={"dry_run": True}).json()["decisions"]
        assert [row["id"] for row in chosen] == ["D-9", "D-10"]
        client.post("/api/decisions/dismiss", json={"sender": "erik"})
        assert [row["id"] for row in client.post("/api/decisions/reevaluate").json()["decisions"]] == ["D-9"]

        base = client.get("/api/policy").json()
        client.post("/api/policy/apply", json={"toml": base["toml"].replace("observe", "off"), "base": base["hash"]})
        assert mandated.rows("policy", "history")[-1]["origin"] == "api"
        assert "would undo" in mandated.apply(POLICY, status=1).err

        assert client.post("/api/redact", json={"sender": "mallory"}).json()["dry_run"]
        assert "customer list" in client.get("/api/triggers").text
        client.post("/api/redact", json={"sender": "mallory", "yes": True})
        assert "customer list" not in client.get("/api/triggers").text

        mandated.ingest(message(11, "51", "dana", "=1+1 is slow"))
        eventually(lambda: client.get("/api/decisions?thread=inbox:51").json())
        sheet = client.get("/api/decisions.csv?thread=inbox:51").content.decode("utf-8-sig")
        assert [row["text"] for row in csv.DictReader(io.StringIO(sheet))] == ["'=1+1 is slow"]

        assert client.post("/api/rebuild").json()["events"] > 0
        assert Path(client.post("/api/backup", json={"reason": "Before the upgrade."}).json()["backup"]).exists()
        assert (mandated.path / "maintenance.jsonl").read_text().count('"actor":"the-operator"') == 2
        assert client.get("/api/rebuild/check").json()["differences"] == []
        for page in (route.path for route in PANEL if route.method == "GET"):
            assert client.get(page.replace("{id}", "T-1").replace("{name:path}", "skills/x")).status_code < 500


def test_a_new_home_shows_every_page_and_takes_its_first_policy(tmp_path):
    mandated = Mandated(tmp_path, policy=None)
    bearer = {"authorization": f"Bearer {mandated('token', 'create', 'mei', '--role', 'operator').out.strip()}"}
    pages = [route.path for route in PANEL if route.method == "GET" and not re.search("{|/new", route.path)]

    with mandated.serving() as served, httpx.Client(base_url=served.url, headers=bearer) as client:
        assert {page: client.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
        assert "No policy is in force" in client.get("/").text
        assert "Apply" in client.post("/policy/simulation", json={"toml": POLICY, "base": ""}).text
        assert client.post("/api/policy/apply", json={"toml": "\ufeff" + POLICY, "base": ""}).json()["changed"]
        assert "Apply" not in client.post("/policy/simulation", json={"toml": "", "base": ""}).text
