import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.audit.tampering import forge, tamper
from tests.support.home import Mandated, message


@pytest.fixture
def small(tmp_path):
    home = Mandated(tmp_path)
    home.run(message(1, 1, "alice", "@agent go"), message(2, 2, "bob", "@agent no"))
    return home


def keep(home, name="kept.jsonl"):
    return home.write(name, home("checkpoint").out)


def test_a_checkpoint_is_the_head_signed_as_documented_with_a_private_key(small):
    checkpoint, head = small.one("checkpoint"), small.rows("log")[-1]
    statement = f"mandated checkpoint\n{head['position']}\n{head['hash']}\n{checkpoint['at']}\n"
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(checkpoint["public_key"]))
    key.verify(bytes.fromhex(checkpoint["signature"]), statement.encode())
    assert (small.path / "signing.key").stat().st_mode & 0o777 == 0o600
    assert small.one("checkpoint")["public_key"] == checkpoint["public_key"]


def test_a_log_that_only_grew_fits_its_checkpoint_however_that_was_saved(small):
    checkpoint = small.one("checkpoint")
    small.run(message(3, 3, "bob", "later"))
    saved = small.write("kept.json", "\ufeff" + json.dumps(checkpoint, indent=2).replace("\n", "\r\n"))
    assert small.one("verify", "--checkpoint", saved)["checkpoint"] == checkpoint["position"]


def test_a_cut_tail_shows_only_against_a_checkpoint(small):
    kept = keep(small)
    tamper(small, "DELETE FROM events WHERE position > 3")
    small("verify")
    verdict = small.one("verify", "--checkpoint", kept, status=1)
    assert (verdict["position"], "cut off" in verdict["problem"]) == (4, True)


def test_a_later_checkpoint_does_not_excuse_a_rewrite_under_an_earlier_one(small):
    first = small("checkpoint").out
    forge(small, lambda events: events[2]["data"].update(sender="eve"))
    small.run(message(3, 3, "bob", "later"))
    both = small.write("kept.jsonl", first + small("checkpoint").out)
    verdict = small.one("verify", "--checkpoint", both, status=1)
    assert (verdict["position"], "rewritten" in verdict["problem"]) == (json.loads(first)["position"], True)


def test_an_altered_checkpoint_is_refused(small):
    altered = small.one("checkpoint") | {"position": 1, "hash": small.rows("log")[0]["hash"]}
    assert "signature" in small("verify", "--checkpoint", small.write("kept", json.dumps(altered)), status=1).err


def test_a_forgers_own_key_is_noticed(small):
    honest, ours = keep(small), small.one("checkpoint")["public_key"]
    (small.path / "signing.key").unlink()
    forged = keep(small, "forged.jsonl")
    assert "trusted key" in small("verify", "--checkpoint", honest, status=1).err
    assert "trusted key" in small("verify", "--checkpoint", forged, "--key", ours, status=1).err
    assert small.one("verify", "--checkpoint", honest, "--key", ours.upper())["signed_by"] == ours


@pytest.mark.parametrize("content", ["", "nonsense", "{}", b"\xff\xfe{\x00"])
def test_a_file_without_a_checkpoint_is_an_error_that_names_it(small, content):
    assert "kept.jsonl: " in small("verify", "--checkpoint", small.write("kept.jsonl", content), status=1).err


def test_a_key_with_nothing_to_check_is_wrong_usage(small):
    assert "nothing here is signed" in small("verify", "--key", "0" * 64, status=2).err
    assert "64 hexadecimal digits" in small("verify", "--key", "abc", status=2).err


def test_a_damaged_signing_key_is_never_replaced(small):
    (small.path / "signing.key").write_text("torn")
    assert "signing.key" in small("checkpoint", status=1).err
    assert (small.path / "signing.key").read_text() == "torn"
