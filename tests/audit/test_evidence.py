import copy
import csv
import io
import json
import re
import shutil
from zipfile import ZIP_BZIP2, ZIP_STORED, ZipInfo

import pytest

from mandated.audit.evidence import archive
from mandated.audit.evidence.manifest import FORMAT
from tests.audit.packs import EXECUTOR, FROZEN, SINCE, files_of, home_with_merges, merged, signed_again, zipped
from tests.audit.tampering import forge, tamper
from tests.histories.make import home_with
from tests.support.home import INBOX, Mandated, message


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return home_with_merges(tmp_path_factory.mktemp("merges"))


@pytest.fixture(scope="module")
def pack(home):
    home("evidence", "--since", SINCE, home.folder / "pack.zip")
    return home.folder / "pack.zip"


@pytest.fixture(scope="module")
def files(pack):
    return files_of(pack)


@pytest.fixture
def own_home(home, pack, tmp_path):
    own = copy.copy(home)
    own.folder, own.path = tmp_path, shutil.copytree(home.path, tmp_path / "home")
    return own


@pytest.fixture
def auditor(home, files, tmp_path):
    """Runs `verify` without a home, on a path or on the files for a new zip."""
    offline = copy.copy(home)
    offline.path = tmp_path / "no-home"

    our_key = json.loads(files["manifest.json"])["public_key"]

    def verify(given, *options, key=our_key):
        path = zipped(tmp_path / "given.zip", given) if isinstance(given, dict | list) else given
        result = offline("verify", path, *(["--key", key] if key else []), *options, "--json", status=None)
        verdict = json.loads(result.out)
        assert result.status == (0 if verdict["ok"] else 1)
        assert not offline.path.exists()
        return verdict

    return verify


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def edited(files, name, edit):
    lines = files[name].splitlines(keepends=True)
    return files | {name: b"".join(edit(lines))}


def replaced(files, name, old, new):
    assert old.encode() in files[name]
    return files | {name: files[name].replace(old.encode(), new.encode(), 1)}


def test_a_pack_lists_the_periods_merges_and_verifies_without_a_home(home, pack, files, auditor):
    verdict = auditor(pack)
    assert (verdict["ok"], verdict["changes"], verdict["decisions"]) == (True, 3, len(home.rows("decisions")))
    assert verdict["since"].startswith(SINCE)
    rows = table(files["changes.csv"])
    assert [(row["ticket"], "unreviewed" in row["flags"]) for row in rows] == [
        ("T-2", False),
        ("T-3", True),
        ("T-4", True),
    ]
    assert list(map(json.loads, files["events.jsonl"].splitlines())) == home.rows("export")
    assert "The pack is intact" in home("verify", pack).out
    assert pack.stat().st_mode & 0o777 == 0o600


def test_it_has_the_changes_of_policy_configuration_and_access(files):
    def rows(name):
        return [(row["action"], row["subject"], row["before"], row["after"]) for row in table(files[name])]

    swap = [
        ("removed from list", "sources.inbox.allow", "carol", ""),
        ("added to list", "sources.inbox.allow", "", "mei"),
    ]
    assert rows("policy.csv")[-2:] == swap
    assert table(files["policy.csv"])[-1]["reason"] == "Mei takes over from Carol."
    assert rows("configuration.csv")[-1] == ("setting changed", "budgets.turns_per_ticket", "'50", "'7")
    assert {*swap, ("access token created", "audit", "", "role auditor")} <= set(rows("access.csv"))
    assert [row[:2] for row in rows("maintenance.csv")] == [("texts erased", "inbox:4")]


def test_an_earlier_period_has_only_its_own_merge_and_no_later_settings(home, auditor, tmp_path):
    made = home.one("evidence", "--until", SINCE, tmp_path / "early.zip")
    early = files_of(made["file"])
    assert [row["ticket"] for row in table(early["changes.csv"])] == ["T-1"]
    assert not table(early["policy.csv"])
    assert b"takes over" not in b"".join(early.values())
    assert auditor(early)["changes"] == made["changes"] == 1


def test_it_carries_the_texts_behind_its_changes_and_no_others(files):
    for words in ("add a timeout", "thirty seconds", "Done, with a test.", "Reading the code"):
        assert words.encode() in files["texts.jsonl"]
    for words in ("last year's", "hunter2", "unannounced", "harbour"):
        assert words.encode() not in b"".join(files.values())
    assert b"[redacted]</blockquote>" in files["report.html"]
    assert b"messages to the service</bdi>: 2" in files["report.html"]


def test_work_that_a_ticket_did_after_its_merge_is_left_out(own_home, tmp_path):
    own_home.run(message(8, 2, "alice", "Next, the confidential part"))
    assert own_home.phase("T-2") == "awaiting_review"
    assert b"confidential" not in files_of(own_home.one("evidence", tmp_path / "a.zip")["file"])["texts.jsonl"]


def test_peoples_words_stay_text(files):
    report = files["report.html"].decode()
    assert "&lt;script&gt;" in report
    assert not re.search(r'<script|<img|href="javascript|\u202e', report)
    assert table(files["changes.csv"])[1]["merged_by"].startswith("'=1+1")


FORGERIES = [
    (lambda f: edited(f, "changes.csv", lambda rows: rows[:1] + rows[2:]), "changes.csv, line 2: a row was left out"),
    (lambda f: edited(f, "changes.csv", lambda rows: rows[:-1]), "a row was left out"),
    (lambda f: edited(f, "changes.csv", lambda rows: [*rows, rows[1]]), "a row was added"),
    (lambda f: replaced(f, "changes.csv", "dana", "erik"), "changes.csv, line 2: a row was changed"),
    (lambda f: edited(f, "access.csv", lambda rows: rows[:-1]), "access.csv, line"),
    (lambda f: replaced(f, "configuration.csv", "'7", "'8"), "configuration.csv, line"),
    (lambda f: replaced(f, "report.html", "3 changes", "2 changes"), "report.html, line"),
    (lambda f: replaced(f, "texts.jsonl", "a timeout", "a backdoor"), "the text was altered"),
    (lambda f: edited(f, "texts.jsonl", lambda lines: lines[1:]), "no redaction erased it"),
    (lambda f: edited(f, "texts.jsonl", lambda lines: [*lines, lines[0]]), "a line was added"),
    (lambda f: replaced(f, "events.jsonl", '"dana"', '"erik"'), "does not match its hash"),
    (lambda f: replaced(f, "events.jsonl", '{"position":2,', '{"note":1,"position":2,'), "events.jsonl, line 2"),
    (lambda f: edited(f, "events.jsonl", lambda lines: lines[:-1]), "events.jsonl was cut off"),
    (lambda f: edited(f, "events.jsonl", lambda lines: lines[:4] + lines[5:]), "the event is missing"),
    (lambda f: f | {"notes.html": b"All is well."}, "`notes.html`, which is no part of a pack"),
    (lambda f: {name: f[name] for name in f if name != "policy.csv"}, "policy.csv is missing"),
]


@pytest.mark.parametrize(("forgery", "cause"), FORGERIES, ids=[cause for _, cause in FORGERIES])
def test_a_forgery_fails_even_if_the_keys_holder_signs_it(home, files, auditor, forgery, cause):
    assert cause in auditor(signed_again(home, forgery(files)))["problem"]


def test_without_the_key_a_change_is_named_too(files, auditor):
    verdict = auditor(replaced(files, "events.jsonl", '"sender":"alice"', '"sender":"carol"'))
    assert (verdict["position"], "altered" in verdict["problem"]) == (3, True)
    assert "signature" in auditor(replaced(files, "manifest.json", SINCE, "2020-01"))["problem"]


def test_a_wider_period_cannot_be_claimed_for_the_same_rows(home, files, auditor):
    assert not auditor(signed_again(home, files, since=None))["ok"]


def test_a_rewritten_log_fails_by_its_decisions(own_home, auditor, tmp_path):
    forge(own_home, lambda events: events[2]["data"].update(sender="mallory"))
    own_home("evidence", tmp_path / "forged.zip")
    assert "D-1 records inputs to the Gate that do not follow" in auditor(tmp_path / "forged.zip")["problem"]


def test_checkpoints_reveal_a_cut_log_and_later_ones_do_no_harm(own_home, pack, auditor, tmp_path):
    first = own_home("checkpoint").out
    own_home.run(message(8, 8, "erik", "later"))
    later = own_home("checkpoint").out
    kept = own_home.write("kept", first + later)
    assert auditor(pack, "--checkpoint", kept)["checkpoint"] == json.loads(first)["position"]
    assert "give an earlier one" in auditor(pack, "--checkpoint", own_home.write("late", later))["problem"]
    tamper(own_home, f"DELETE FROM events WHERE position > {json.loads(first)['position']}")
    own_home("evidence", tmp_path / "cut.zip")
    assert "cut off" in auditor(tmp_path / "cut.zip", "--checkpoint", kept)["problem"]


def test_a_foreign_pack_is_refused(pack, files, auditor):
    assert "not with the trusted key" in auditor(pack, key="1" * 64)["problem"]
    assert "anyone could have made the key" in auditor(pack, key=None)["problem"]
    assert "not an evidence pack" in auditor({"holiday.jpg": b"x"})["problem"]
    assert "not that of an evidence pack" in auditor({"manifest.json": b"[" * 9_000})["problem"]
    assert "format 99" in auditor(files | {"manifest.json": b'{"format": 99}'})["problem"]


def test_a_damaged_file_is_refused(home, pack, files, auditor):
    whole = pack.read_bytes()
    for content in (b"", whole[: len(whole) // 2], whole[:-5]):
        assert "cut off" in auditor(home.write("cut.zip", content))["problem"]
    stored = zipped(home.folder / "stored.zip", files, ZIP_STORED).read_bytes()
    flipped = home.write("flipped.zip", stored.replace(b"coding agent", b"coding Agent"))
    assert "report.html" in auditor(flipped)["problem"]
    assert "is a folder" in home("verify", home.folder, status=1).err
    assert "give the file's name" in home("verify", "-", stdin=whole, status=1).err


@pytest.mark.parametrize("folder", ["./", "audit/2026 Q1/", "Q1\\"])
def test_a_pack_that_was_unzipped_and_zipped_again_verifies(files, auditor, folder):
    extras = {folder: b"", f"{folder}.DS_Store": b"x", "__MACOSX/._report.html": b"x"}
    assert auditor(extras | {folder + name: files[name] for name in sorted(files)})["ok"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_odd_members_are_refused(files, auditor, tmp_path):
    link = ZipInfo("link")
    link.external_attr = 0o120777 << 16
    for name, cause in (
        *((name, "outside the pack's folder") for name in ("../up", "a\\..\\..\\up", f"{tmp_path}/up", "C:up")),
        *((name, "twice") for name in ("report.html", "./report.html")),
        (link, "symbolic link"),
    ):
        assert cause in auditor([*files.items(), (name, b"x")])["problem"]
    assert [path.name for path in tmp_path.iterdir()] == ["given.zip"]
    assert "Deflate" in auditor(zipped(tmp_path / "bzip2.zip", files, ZIP_BZIP2))["problem"]


def test_a_pack_is_read_within_its_limits(home, files, auditor, monkeypatch):
    bomb = files | {"texts.jsonl": bytes(4 * 1024**2)}
    assert "were signed" in auditor(bomb)["problem"]
    assert "list of files" in auditor(files | {f"{n:01000}": b"" for n in range(300)})["problem"]
    monkeypatch.setattr(archive, "_MAX_LINE_BYTES", 1024**2)
    assert "texts.jsonl, line 1: longer than 1 MB" in auditor(signed_again(home, bomb))["problem"]
    monkeypatch.setattr(archive, "_MAX_UNPACKED_BYTES", 1024**2)
    assert "would unpack to more than" in auditor(signed_again(home, bomb))["problem"]


def test_no_pack_is_made_of_a_broken_log_or_over_another_file(own_home, pack, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    assert "exists" in own_home("evidence", pack, status=1).err
    assert "period is empty" in own_home("evidence", "--since", "1d", "--until", "2d", out / "a.zip", status=1).err
    tamper(own_home, "UPDATE texts SET body = 'other words' WHERE id = 2")
    assert "the text was altered" in own_home("evidence", out / "a.zip", status=1).err
    tamper(own_home, "UPDATE events SET at = '2020' WHERE position = 4")
    assert "position 4" in own_home("evidence", out / "a.zip", status=1).err
    assert not list(out.iterdir())


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_frozen_pack_of_each_format_still_verifies(auditor, format):
    frozen = FROZEN / f"evidence-{format}.zip"
    verdict = auditor(frozen, key=json.loads(files_of(frozen)["manifest.json"])["public_key"])
    assert (verdict["problem"], verdict["changes"]) == (None, 3), "see tests/audit/packs.py"


def test_a_pack_from_postgresql_verifies(tmp_path, postgres):
    home = Mandated(tmp_path, f'database = "{postgres}"\n' + INBOX + EXECUTOR)
    home.run(message(1, 1, "alice", "@agent go"))
    home.run(merged(1))
    assert home.one("verify", home.one("evidence", tmp_path / "pack.zip")["file"])["changes"] == 1


def test_the_report_says_when_an_older_release_or_a_lost_log_may_hide_a_merge(tmp_path):
    upgraded = home_with(FROZEN / "0.1.db", tmp_path / "upgraded")
    upgraded("upgrade")
    restored = copy.copy(upgraded)
    restored.path = tmp_path / "restored"
    restored("restore", upgraded.one("backup")["backup"])
    made = restored.one("evidence", tmp_path / "pack.zip")
    report = files_of(made["file"])["report.html"].decode()
    assert "an older release kept the log" in report
    assert "was lost" in report
    assert restored.one("verify", made["file"])["changes"] == made["changes"] > 0
