import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.audit.tampering import forge, tamper
from tests.support.home import Mandated, message


@pytest.fixture
def home(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", "@agent go"), message(2, 2, "bob", "@agent no"))
    return home


def keep(home, name="kept.jsonl"):
    return home.write(name, home("checkpoint").out)


def test_a_checkpoint_is_the_head_signed_as_documented_with_a_private_key(home):
    checkpoint, head = home.one("checkpoint"), home.rows("log")[-1]
    statement = f"mandated checkpoint\n{head['position']}\n{head['hash']}\n{checkpoint['at']}\n"
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(checkpoint["public_key"]))
    key.verify(bytes.fromhex(checkpoint["signature"]), statement.encode())
    assert (home.path / "signing.key").stat().st_mode & 0o777 == 0o600
    assert home.one("checkpoint")["public_key"] == checkpoint["public_key"]


def test_a_log_that_only_grew_fits_its_checkpoint_however_that_was_saved(home):
    checkpoint = home.one("checkpoint")
    home.run(message(3, 3, "bob", "later"))
    saved = home.write("kept.json", "\ufeff" + json.dumps(checkpoint, indent=2).replace("\n", "\r\n"))
    assert home.one("verify", "--checkpoint", saved)["checkpoint"] == checkpoint["position"]


def test_a_cut_tail_shows_only_against_a_checkpoint(home):
    kept = keep(home)
    tamper(home, "DELETE FROM events WHERE position > 3")
    home("verify")
    verdict = home.one("verify", "--checkpoint", kept, status=1)
    assert (verdict["position"], "cut off" in verdict["problem"]) == (4, True)


def test_a_later_checkpoint_does_not_excuse_a_rewrite_under_an_earlier_one(home):
    first = home("checkpoint").out
    forge(home, lambda events: events[2]["data"].update(sender="eve"))
    home.run(message(3, 3, "bob", "later"))
    both = home.write("kept.jsonl", first + home("checkpoint").out)
    verdict = home.one("verify", "--checkpoint", both, status=1)
    assert (verdict["position"], "rewritten" in verdict["problem"]) == (json.loads(first)["position"], True)


def test_an_altered_checkpoint_is_refused(home):
    altered = home.one("checkpoint") | {"position": 1, "hash": home.rows("log")[0]["hash"]}
    assert "signature" in home("verify", "--checkpoint", home.write("kept", json.dumps(altered)), status=1).err


def test_a_forgers_own_key_is_noticed(home):
    honest, ours = keep(home), home.one("checkpoint")["public_key"]
    (home.path / "signing.key").unlink()
    forged = keep(home, "forged.jsonl")
    assert "trusted key" in home("verify", "--checkpoint", honest, status=1).err
    assert "trusted key" in home("verify", "--checkpoint", forged, "--key", ours, status=1).err
    assert home.one("verify", "--checkpoint", honest, "--key", ours.upper())["signed_by"] == ours


@pytest.mark.parametrize("content", ["", "nonsense", "{}", b"\xff\xfe{\x00"])
def test_a_file_without_a_checkpoint_is_an_error_that_names_it(home, content):
    assert "kept.jsonl: " in home("verify", "--checkpoint", home.write("kept.jsonl", content), status=1).err


def test_a_key_with_nothing_to_check_is_wrong_usage(home):
    assert "nothing here is signed" in home("verify", "--key", "0" * 64, status=2).err
    assert "64 hexadecimal digits" in home("verify", "--key", "abc", status=2).err


def test_a_damaged_signing_key_is_never_replaced(home):
    (home.path / "signing.key").write_text("torn")
    assert "signing.key" in home("checkpoint", status=1).err
    assert (home.path / "signing.key").read_text() == "torn"
