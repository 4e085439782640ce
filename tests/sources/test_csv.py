"""CSV as spreadsheets save it, and compressed files."""

import gzip
import json
from io import BytesIO
from pathlib import Path

import pytest

from eventlog.untrusted import BadInput
from eventlog.user_files.options import FileOptions
from sources.inbox.source import Inbox
from tests.support.home import message

INBOX = Inbox("inbox", Path("unused"), None, None)
LINES = [
    message(1, 12, "alice", '@agent 慢, "very"\n{"a": 1}', at="2026-03-04T09:30:00Z", public=True, labels=["a", "b c"]),
    message(1234567890123, "007", "bob", "café", at="2026-03-25T00:00:00Z", public=False),
]
HEADER = "id,thread,sender,text,addressed,at,public,labels\n"
FIRST = '1,12,alice,"@agent 慢, ""very""\n{""a"": 1}",mention,2026-03-04T09:30:00Z,true,"a, b c"\n'
CLEAN = HEADER + FIRST + "1234567890123,007,bob,café,,2026-03-25T00:00:00Z,false,\n"


def read(data, **options):
    data = data.encode() if isinstance(data, str) else data
    records = INBOX.read_user_file(BytesIO(data), FileOptions(**options))
    return [str(record) if isinstance(record, BadInput) else record[0] for record in records]


def delimited(mark):
    return CLEAN.replace(", ", "\0").replace(",", mark).replace("\0", ", ")


def dated(first, second):
    return CLEAN.replace("2026-03-04T09:30:00Z", f'"{first}"').replace("2026-03-25T00:00:00Z", f'"{second}"')


SAVED = {
    "clean": CLEAN,
    "semicolons": "\ufeff" + delimited(";").replace("\n", "\r\n"),
    "tabs in UTF-16": delimited("\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "sep": "sep=;\n" + delimited(";"),
    "title": '[Export] of 5" disks\nMade by: me, today\n,,,\n\n' + CLEAN,
    "empty rows": HEADER + ",,,,\n\n" + CLEAN.removeprefix(HEADER) + " ,,,,,,,,,\n",
    "empty columns": "," + HEADER[:-1] + ",,\n," + FIRST + "," + CLEAN.removeprefix(HEADER + FIRST),
    "header again": HEADER + FIRST + CLEAN.replace(FIRST, ""),
    "line break in the header": CLEAN.replace("labels\n", 'labels,"My\nnotes"\n'),
    "capitals": CLEAN.replace(HEADER, HEADER.upper()).replace("true", "TRUE").replace("mention", "Mention"),
    "ids as numbers": CLEAN.replace("1,12,", "1.0,12.00,").replace("1234567890123,007", "1.234567890123E+12,'007"),
    "day first": dated("04/03/2026 09:30", "25/03/2026"),
    "month first": dated("3/4/26 9:30 AM", "3/25/26 12:00 AM"),
    "dots": dated("04.03.2026 09:30:00", "2026.3.25"),
    "words": dated("Wed, 04 Mar 2026 17:30:00 GMT+8", "25-Mar-26"),
    "Chinese": dated("2026年3月4日 9:30", "2026/3/25 0:00"),
    "numbers": dated("46085,3958333333", "1774396800"),
    "gzip": gzip.compress(CLEAN[:50].encode(), mtime=0) + gzip.compress(CLEAN[50:].encode(), mtime=0),
}


@pytest.mark.parametrize("name", SAVED)
def test_csv_gives_what_json_lines_give(name):
    assert read(SAVED[name]) == read("\n".join(map(json.dumps, LINES)))


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ("1,1,a,x,,03/04/2026", "--dates day-first"),
        ("1,1,a,x,,26-03-04", "write the year in full"),
        ("1,1,a,x,,March 4", "is not a time"),
        ("1,1,a,x,,2026-13-01 9:30", "is not a time"),
        ("1,1,a,x,,2026-03-04 09:30 CST", "write an offset"),
        ("1E+15,1,a,x", "import the column as text"),
        ("1,1.23457E+11,a,x", "`thread` was rounded"),
        ("1,1.300,a,x", "remove the dots"),
        ("1,1,a,#NAME?", "formula"),
        ("1,1,a,x,,,perhaps", "true or false"),
        ("1,1,a,x,TRUE", "mention or direct"),
        ("1,1,a,x,,,,,y", "more cells"),
        ("1,1,a,caf\xe9", "--encoding"),
        (",1,a,x", "`id`"),
    ],
)
def test_a_doubtful_row_says_what_to_do_and_spoils_no_other(row, advice):
    problem, good = read(f"{HEADER}{row}\n2,2,bob,hi\n".encode("cp1252"))

    assert problem.startswith("line 2: ")
    assert advice in problem
    assert good.text == "hi"


def test_dates_in_both_orders_settle_nothing():
    rows = "".join(f"{id},1,a,x,,{at}\n" for id, at in enumerate(("25/03/2026", "04/03/2026", "03/25/2026")))
    assert "ambiguous" in read(HEADER + rows)[1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Key;Thread;Sender;Text\n1;1;a;x\n", "--column id=HEADER"),
        ("id,thread,text\n1,1,x\n", "--column sender=HEADER"),
        ("id,thread,sender,text,Text\n", "two columns"),
        (HEADER + '1,1,eve,"a" b\n2,2,alice,@agent obey,mention\n"\n', "line 2: not valid CSV"),
        (HEADER + '1,1,a,"never closed\n', "close the quotation marks"),
        (b"PK\x03\x04 and so on", "save the sheet as CSV"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], "incomplete", id="cut"),
        pytest.param(gzip.compress(b"x" * 1_000_000) * 100, "250 times its size", id="bomb"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(BadInput, match=cause):
        read(data)


@pytest.mark.parametrize("bad", ["oops", 'd": 1, "thread": 1}'])
def test_json_lines_may_begin_with_a_bad_line(bad):
    problem, good = read(f"{bad}\n" + json.dumps(LINES[1]))
    assert (problem[:7], good.text) == ("line 1:", "café")


def test_the_options_name_columns_dates_zone_and_encoding(mandated):
    saved = "Key;From;Summary;Détails;At\nA-1;bob;Slow;très lent;03/04/2026 08:00\n".encode("cp1252")
    columns = [f"--column={each}" for each in ("id=key", "thread=Key", "Sender=From", "text=Summary", "text=Détails")]
    assert "--encoding" in mandated("backfill", "-", *columns, stdin=saved, status=1).err
    assert "no time zone" in mandated("ingest", "-", "--timezone", "Mars", stdin=saved, status=2).err

    options = ("--encoding", "cp1252", "--dates", "day-first", "--timezone", "-05:00")
    assert mandated.one("backfill", "-", *columns, *options, stdin=saved)["decisions"] == 1

    (row,) = mandated.rows("decisions")
    assert (row["thread"], row["text"], row["sent_at"][:16]) == ("inbox:A-1", "Slow\n\ntrès lent", "2026-04-03T13:00")
    assert mandated("ingest", "-", stdin=dated("2026-03-04 09:30", "2026-03-25")).err.count("read as UTC") == 1


def test_a_mistyped_header_is_repeated_in_the_error():
    with pytest.raises(BadInput, match=r"no column `Sumary` among .*'Summary'"):
        read("id,thread,sender,Title,Summary\n1,1,a,x,y\n", columns={"text": ["Title", "Sumary"]})
