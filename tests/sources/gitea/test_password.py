"""With the bot's password, polling reads the history of edits in a private repository too."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sources.port import SourceError
from tests.sources.gitea.rig import next_second
from tests.sources.gitea.test_unverified import LONG, private, senders
from tests.support.gitea import PASSWORD

pytestmark = [pytest.mark.anyio, private]


async def test_every_edit_shows_however_soon_it_is_made_and_other_changes_do_no_harm(rig):
    label, (pull, _) = rig.label("bug"), rig.pull(rig.bob)
    await rig.start(password_env="PASSWORD")
    next_second()
    issue = rig.issue(rig.alice, "@agent fix it", labels=[label])
    rig.bob.patch(f"{rig.path}/issues/{issue}", body="@agent forged")
    rig.edit(rig.bob, rig.comment(rig.alice, issue, f"@agent {LONG}"), f"@agent {LONG} forged")
    review = rig.review(rig.alice, pull, "COMMENT", inline=["@agent a nit"])
    (inline,) = rig.alice.get(f"{rig.path}/pulls/{pull}/reviews/{review}/comments")
    rig.edit(rig.bob, inline["id"], "@agent a nit\nforged")
    untouched = rig.issue(rig.alice, "@agent fix that")
    next_second()
    rig.comment(rig.alice, untouched, f"{LONG} @agent")

    found = await rig.poll()

    assert senders(each for each in found if "forged" in each.text) == [(None, "alice")] * 3
    assert senders(each for each in found if each.thread == rig.thread(untouched)) == [("alice", None)] * 2
    assert PASSWORD in rig.source.secrets()


async def test_it_signs_in_again_when_the_session_has_ended(rig):
    await rig.start(password_env="PASSWORD")
    rig.issue(rig.alice, "@agent one")
    assert senders(await rig.poll()) == [("alice", None)]
    rig.source._website._session = {"Cookie": "i_like_gitea=0123456789abcdef"}
    rig.issue(rig.alice, "@agent two")

    assert senders(await rig.poll()) == [("alice", None)]


@pytest.mark.parametrize(("password", "cause"), [("not this", "$PASSWORD is wrong"), ("", "$PASSWORD holds no")])
async def test_without_the_history_only_what_the_feed_has_in_full_counts(rig, caplog, password, cause):
    rig.environ["PASSWORD"] = password
    await rig.start(password_env="PASSWORD")
    number = rig.issue(rig.alice, "@agent fix it")
    rig.comment(rig.alice, number, f"@agent {LONG}")
    rig.comment(rig.alice, number, "@agent stop")
    rig.issue(rig.alice, "@agent fix that")

    found = await rig.poll()

    assert [each.text for each in found if each.sender] == ["@agent stop"]
    assert senders(found).count((None, "alice")) == 3
    assert caplog.text.count(cause) == 1
    (problem,) = (each for each in await rig.source.check() if each.level == "problem")
    assert cause in problem.message


async def test_an_account_that_must_change_its_password_is_not_signed_in(rig):
    user = rig.gitea.user("newcomer")
    rig.gitea.admin.patch(f"/admin/users/{user.name}", login_name=user.name, must_change_password=True)
    website = rig.open(bot=user.name, password_env="PASSWORD")._website

    with pytest.raises(SourceError, match="a new password"):
        await website.sign_in()


@contextmanager
def redirecting(to):
    """A server that sends every request there. Yields its URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.command, self.rfile.read(int(self.headers.get("content-length", 0)))))
            self.send_response(307)
            self.send_header("Location", to)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


async def test_a_redirect_is_no_sign_in_and_takes_neither_password_nor_session_along(rig, caplog):
    with redirecting("/") as (elsewhere, went_elsewhere), redirecting(elsewhere) as (proxy, came):
        website = rig.open(api_url=f"{proxy}/api/v1", password_env="PASSWORD")._website
        website._session = {"Cookie": "i_like_gitea=0123456789abcdef"}

        assert [await website.read("/page", dict, public=False) for _ in range(2)] == [None, None]

    assert went_elsewhere == []
    assert [method for method, _ in came].count("POST") == 1
    assert "another site's sign-in" in caplog.text
    assert PASSWORD not in caplog.text
    assert "0123456789abcdef" not in caplog.text
