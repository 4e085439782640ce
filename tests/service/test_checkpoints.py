import json
import os

import pytest

from mandated.service import checkpoints
from tests.fakes.http import FakeHandler, FakeServer
from tests.support.home import INBOX, Mandated, eventually, message

SECRET = "the-secret-part"


class Vault(FakeHandler):
    def respond(self):
        body = self.read_body()
        if self.server.status == 200:
            self.server.received.append((self.path, self.headers["authorization"], body))
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture(autouse=True)
def set_hour(monkeypatch):
    def set(hour):
        monkeypatch.setattr(checkpoints, "wall_clock", lambda: f"2026-03-01T{hour:02}:00:00.000000Z")

    set(9)
    return set


def sending_to(destination):
    return f"{INBOX}[checkpoints]\nto = {json.dumps(str(destination))}\n"


def positions(path):
    return [json.loads(line)["position"] for line in path.read_text().splitlines()]


def head(home):
    return home.one("log", "--limit", 1)["position"]


def failures(home):
    conditions = home.one("status", status=None)["conditions"]
    return [each["detail"] for each in conditions if each["kind"] == "checkpoint_failing"]


def test_one_is_written_for_each_hour_in_which_the_log_grew_however_often_the_service_starts(tmp_path, set_hour):
    kept = tmp_path / "kept.jsonl"
    home = Mandated(tmp_path, sending_to(kept))
    home.run(message(1, 1, "alice", "@agent go"))
    first = head(home)
    home.run(message(2, 2, "bob", "later"))
    assert positions(kept) == [first]
    for hour in (10, 11):
        set_hour(hour)
        home.run()
        assert positions(kept) == [first, head(home)]
    set_hour(3)
    home.run(message(3, 3, "bob", "the clock went back"))
    assert home.one("verify", "--checkpoint", kept)["checkpoint"] == head(home)


def test_the_service_writes_into_a_folder_that_is_named_relative_to_the_home(tmp_path):
    (tmp_path / "audit").mkdir()
    home, kept = Mandated(tmp_path, sending_to("../audit")), tmp_path / "audit/checkpoints.jsonl"
    with home.serving():
        eventually(lambda: kept.exists() and kept.read_text())
    assert home.one("verify", "--checkpoint", kept)["checkpoint"] == head(home)


def test_a_missing_folder_shows_in_status_until_a_checkpoint_gets_through(tmp_path):
    kept = tmp_path / "share/kept.jsonl"
    home = Mandated(tmp_path, sending_to(kept))
    home.run(message(1, 1, "bob", "hello"))
    assert failures(home) == [f"{kept}: No such file or directory"]
    kept.parent.mkdir()
    home.run()
    assert (failures(home), positions(kept)) == ([], [head(home)])


def test_a_new_destination_gets_one_at_once_and_does_not_inherit_a_failure(tmp_path):
    os.mkfifo(tmp_path / "unread")
    home = Mandated(tmp_path, sending_to(tmp_path / "unread"))
    home.run()
    assert failures(home)
    for name in ("one", "other"):
        home.configure(sending_to(tmp_path / name))
        assert not failures(home)
        home.run()
        assert positions(tmp_path / name) == [head(home)]


def test_a_url_gets_a_post_and_its_secrets_are_kept_nowhere(tmp_path):
    with FakeServer(Vault, received=[], status=503) as vault:
        url = vault.origin.replace("://", f"://audit:{SECRET}@") + f"/{SECRET}?{SECRET}"
        home = Mandated(tmp_path, sending_to(url))
        failed = home.run(message(1, 1, "bob", f"is it {url}?"))
        assert failures(home) == ["the URL answered 503"]
        shown = failed.err + home("status", status=None).out + home("export", "--texts").out
        vault.status = 200
        home.run()
    [(path, authorization, body)] = vault.received
    assert (path, authorization.split()[0]) == (f"/{SECRET}?{SECRET}", "Basic")
    assert home.one("verify", "--checkpoint", home.write("kept", body))["checkpoint"] == head(home)
    assert SECRET not in shown
    assert f"{vault.origin}/[hidden]" in shown
    assert not any(SECRET.encode() in file.read_bytes() for file in home.path.glob("mandated.db*"))


@pytest.mark.parametrize(
    "to", ["", f"s3://bucket/{SECRET}", f"https:/{SECRET}", f"https://a:{SECRET}/b@host", f"https://a:1/{SECRET}@host"]
)
def test_a_destination_that_cannot_work_is_refused_without_quoting_it(mandated, to):
    mandated.configure(sending_to(to))
    error = mandated("status", status=1).err
    assert "`to` must be a path" in error
    assert SECRET not in error
