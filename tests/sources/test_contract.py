"""What the runtime relies on in every Source. A new kind of Source adds one Rig here."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import uuid
from abc import ABC, abstractmethod
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.untrusted import BadInput
from sources.kinds import AnySourceSettings
from sources.port import Outgoing, Unauthorized
from tests.fakes.feishu import chats, wire
from tests.fakes.feishu.server import ENCRYPT_KEY, ENVIRON, FakeFeishu
from tests.fakes.github.server import TOKEN, WEBHOOK_SECRET, FakeGitHub, signed
from tests.fakes.intake import MemoryIntake, listening
from tests.sources.gitea import rig as gitea_rig

pytestmark = pytest.mark.anyio

NAME = "under-test"


class Rig(ABC):
    """One kind of Source, and the outside system that it reads."""

    environ: dict[str, str]
    """The secrets that `table` names."""
    polls = True

    def __init__(self, home, stack):
        self.home = home

    @abstractmethod
    def table(self):
        """Its `[sources.NAME]` table, with webhooks turned on."""

    @abstractmethod
    def ask(self, text, seconds_ago=0):
        """A person addresses the bot in a new Thread, out there. Returns that as a line of a file."""

    @abstractmethod
    def webhook(self, line):
        """The headers and body of an authentic delivery of the line."""

    @abstractmethod
    def replies(self):
        """The texts that the bot has written."""


class InboxRig(Rig):
    environ = {"TOKEN": "the-token-of-the-inbox"}  # noqa: RUF012
    polls = False

    def table(self):
        return {"kind": "inbox", "token_env": "TOKEN"}

    def ask(self, text, seconds_ago=0):
        name = uuid.uuid4().hex
        return {"id": name, "thread": name, "sender": "alice", "addressed": "mention", "text": text}

    def webhook(self, line):
        return {"authorization": f"Bearer {self.environ['TOKEN']}"}, encoded(line)

    def replies(self):
        return [json.loads(line)["text"] for line in (self.home / f"{NAME}.replies.jsonl").read_bytes().splitlines()]


class GitHubRig(Rig):
    environ = {"TOKEN": TOKEN, "SECRET": WEBHOOK_SECRET}  # noqa: RUF012

    def __init__(self, home, stack):
        self.github = stack.enter_context(FakeGitHub(home / "github"))
        self.shop = self.github.create_repository("acme/shop")

    def table(self):
        secrets = {"token_env": "TOKEN", "webhook_secret_env": "SECRET"}
        where = {"api_url": self.github.api_url, "repositories": ["acme/shop"]}
        return {"kind": "github", "bot": "agent", "write_seconds": 0} | secrets | where

    def ask(self, text, seconds_ago=0):
        self.github.ahead = -seconds_ago
        self.github.open_issue(self.shop, "alice", "A request", f"@agent {text}")
        self.github.ahead = 0
        event, payload = self.github.events[-1]
        return {"event": event, "payload": payload}

    def webhook(self, line):
        return signed(line["event"], line["payload"])

    def replies(self):
        return [comment.body for issue in self.shop.issues.values() for comment in issue.comments]


class GiteaRig(Rig):
    def __init__(self, home, stack, gitea):
        self.shop, self.alice = gitea.create_repository(auto_init=False), gitea.user("alice")
        self.environ = {"TOKEN": gitea.user("agent").token, "SECRET": gitea_rig.SECRET}

    def table(self):
        where = {"api_url": self.shop.server.api_url, "repositories": [self.shop.full_name]}
        return {"kind": "gitea", "bot": "agent", "token_env": "TOKEN", "webhook_secret_env": "SECRET"} | where

    def ask(self, text, seconds_ago=0):
        issue = self.alice.post(f"{self.shop.path}/issues", title="A request", body=f"@agent {text}")
        if seconds_ago:
            gitea_rig.next_second()
        payload = {"action": "opened", "issue": issue, "repository": self.alice.get(self.shop.path)}
        return {"event": "issues", "payload": payload | {"sender": issue["user"]}}

    def webhook(self, line):
        return gitea_rig.signed(line["event"], encoded(line["payload"]))

    def replies(self):
        return [comment["body"] for comment in self.alice.get(f"{self.shop.path}/issues/comments")]


class FeishuRig(Rig):
    environ = ENVIRON

    def __init__(self, home, stack):
        self.feishu = stack.enter_context(FakeFeishu())

    def table(self):
        secrets = {"verification_token_env": "FEISHU_TOKEN", "encrypt_key_env": "FEISHU_KEY"}
        return self.feishu.settings(kind="feishu", bot=chats.BOT.open_id, events="callback", **secrets)

    def ask(self, text, seconds_ago=0):
        return self.feishu.say(chats.BOT, f" {text}", created=chats.now() - 1000 * seconds_ago).event()

    def webhook(self, line):
        return wire.seal(line, ENCRYPT_KEY)

    def replies(self):
        return [message.text for message in self.feishu.sent()]


RIGS = {"inbox": InboxRig, "github": GitHubRig, "gitea": GiteaRig, "feishu": FeishuRig}
KINDS = [kind.__struct_config__.tag for kind in get_args(AnySourceSettings)]


@pytest.fixture(params=KINDS)
def any_source(request, tmp_path):
    with ExitStack() as stack:
        server = [request.getfixturevalue("gitea")] if request.param == "gitea" else []
        yield RIGS[request.param](tmp_path, stack, *server)


@pytest.fixture
def settings(any_source):
    return msgspec.convert(any_source.table(), AnySourceSettings)


@pytest.fixture
async def start(any_source, settings, tmp_path):
    """Builds the Source, as each start of the service does."""
    sources = []

    def start(environ=any_source.environ):
        sources.append(settings.open(NAME, tmp_path, environ))
        return sources[-1]

    yield start
    for source in sources:
        await source.aclose()


@asynccontextmanager
async def running(rig, source, intake=None):
    async with listening(source, intake or MemoryIntake(), ready=rig.polls):
        yield source


def encoded(line):
    return json.dumps(line).encode()


def reply_to(arrival, text):
    return Outgoing(
        key=str(uuid.uuid4()),
        ticket="T-1",
        thread=arrival.thread,
        purpose="result",
        text=text,
        queued_at=datetime.now(UTC),
        in_reply_to=arrival.facts,
    )


def damaged(value):
    """Every copy of a JSON value in which one part is missing or of another type."""
    yield from (None, 7, "", "\0", [], {})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: broken} for broken in damaged(part))


def test_opening_it_and_reading_a_line_imports_no_network_library(any_source, tmp_path):
    code = """
import json, pathlib, sys, msgspec, sources.kinds
table, environ, line = json.load(sys.stdin)
source = msgspec.convert(table, sources.kinds.AnySourceSettings).open("any", pathlib.Path(sys.argv[1]), environ)
assert source.secrets() and "markdown_it" not in sys.modules and source.read(json.dumps(line).encode())
print(*sys.modules)"""
    given = json.dumps([any_source.table(), any_source.environ, any_source.ask("fix it")])
    imported = subprocess.check_output([sys.executable, "-c", code, tmp_path], input=given, text=True).split()
    assert {"httpx", "websockets", "cryptography", "google.protobuf"} & set(imported) == set()


def test_a_misspelled_setting_is_refused(any_source):
    with pytest.raises(msgspec.ValidationError, match="repositry"):
        msgspec.convert(any_source.table() | {"repositry": "x"}, AnySourceSettings)


async def test_a_line_is_read_without_credentials_or_network(any_source, settings, start, monkeypatch):
    line = any_source.ask("修复 the login")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it opened a connection"))
    source = start({})

    (arrival,) = source.read(encoded(line))

    assert arrival.text.endswith("修复 the login")
    assert (arrival.addressed, arrival.sender_kind, arrival.notice) == ("mention", "person", None)
    assert arrival.sender
    assert source_of(arrival.key) == source_of(arrival.thread) == source_of(source.place(arrival.thread)) == NAME
    assert source.listens(arrival.thread)
    assert settings.scopes is None or arrival.scope in settings.scopes
    assert not [fact for fact in arrival.facts.values() if "login" in fact]


async def test_a_message_has_one_key_however_it_comes_and_shares_it_with_no_other(any_source, start):
    async with running(any_source, start()) as source:
        line, same_words = any_source.ask("fix it"), any_source.ask("fix it")
        by_file = list(source.read(encoded(line)))
        by_webhooks = [list((await source.hook(*any_source.webhook(line))).arrivals) for _ in range(2)]
    assert by_webhooks == [by_file, by_file]
    assert source.read(encoded(same_words))[0].key != by_file[0].key


async def test_a_damaged_line_is_refused_or_read_and_never_crashes(any_source, start):
    source, line = start(), any_source.ask("fix it")
    whole = encoded(line)
    for record in (b"", b"\xff\xfe", b"[" * 100_000, *(whole[:length] for length in range(1, len(whole), 13))):
        with pytest.raises(BadInput):
            source.read(record)
    for broken in damaged(line):
        with suppress(BadInput):
            assert {source_of(each.key) for each in source.read(encoded(broken))} <= {NAME}


async def test_half_an_emoji_loses_no_message(any_source, start):
    line = encoded(any_source.ask("cut here HALF")).replace(b"HALF", rb"\ud83d")
    assert start().read(line)[0].text.endswith("cut here \ufffd")


async def test_a_webhook_needs_its_proof(any_source, start):
    headers, body = any_source.webhook(any_source.ask("fix it"))
    other_secrets = dict.fromkeys(any_source.environ, "another secret")
    for source, offered in ((start(), {}), (start(other_secrets), headers), (start({}), headers), (start({}), {})):
        with pytest.raises(Unauthorized):
            await source.hook(offered, body)


@pytest.mark.parametrize("thread", ["", NAME, f"{NAME}:", "other:acme/shop#1", "other:oc_team/om_1"])
async def test_a_key_that_is_not_its_own_has_no_place(start, thread):
    assert (start().place(thread), start().listens(thread)) == (None, False)


async def test_replies_are_written_in_order(any_source, start):
    source = start()
    (request,) = source.read(encoded(any_source.ask("fix it")))
    for text in ("first", "second", "second"):
        await source.channel.send([reply_to(request, text)])
    assert [text.split()[-1] for text in any_source.replies()] == ["first", "second", "second"]


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("age", [timedelta(), timedelta(days=1)])
async def test_a_reply_in_doubt_after_a_restart_is_written_exactly_once(any_source, start, landed, age):
    (request,) = start().read(encoded(any_source.ask("fix it")))
    reply = replace(reply_to(request, "done"), queued_at=datetime.now(UTC) - age)
    if landed:
        await start().channel.send([reply])
    await start().channel.send([replace(reply, maybe_sent=True)])
    assert len(any_source.replies()) == 1


async def test_listening_skips_the_backlog_and_its_own_replies_and_reads_what_a_gap_held(any_source, start):
    intake = MemoryIntake()
    any_source.ask("before the first start", seconds_ago=10)
    async with running(any_source, start(), intake):
        await anyio.wait_all_tasks_blocked()
    (missed,) = start().read(encoded(any_source.ask("while it was down")))
    await start().channel.send([reply_to(missed, "@agent done")])
    intake.watch(missed.thread)
    async with running(any_source, start(), intake):
        await anyio.wait_all_tasks_blocked()
    assert list(intake.triggers) == ([missed.key] if any_source.polls else [])
    assert intake.failures == []


async def test_its_secrets_are_declared_and_never_in_a_finding(any_source, start):
    source = start()
    findings = await source.check()
    assert set(any_source.environ.values()) <= set(source.secrets())
    assert [each for each in findings if each.level == "problem"] == []
    assert not [secret for secret in source.secrets() if secret in str(findings)]


async def test_each_missing_secret_is_named_by_the_check(any_source, start):
    for variable in any_source.environ:
        findings = await start(any_source.environ | {variable: ""}).check()
        assert [each for each in findings if each.level != "ok" and variable in each.message]


def test_the_source_in_the_manual_works_with_one_folder_and_one_registration(tmp_path):
    root = Path(__file__).parents[2]
    manual = (root / "docs/adding-a-source.md").read_text()
    shutil.copytree(root / "sources", tmp_path / "sources")
    for path, code in re.findall(r"```python\n# (sources/\S+)[^\n]*\n(.*?)```", manual, re.DOTALL):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        with (tmp_path / path).open("a") as file:
            file.write(code)

    (tmp_path / "notes.jsonl").write_text(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    code = """
from pathlib import Path
from tests.support.home import Mandated
config, policy = 'sources.desk = {kind = "helpdesk", queues = ["shop"]}', 'sources.desk.allow = ["alice"]'
mandated = Mandated(Path.cwd(), config, policy)
mandated("run", "notes.jsonl")
print(mandated.ticket()["thread"])"""
    # Python looks in the working directory first, so this copy of `sources` is the one that is used.
    environ = os.environ | {"PYTHONPATH": str(root)}
    thread = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environ, text=True)
    assert thread == "desk:shop/12\n"
