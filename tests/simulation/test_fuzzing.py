"""The parsers of what people type: any input gives a value or a BadInput, and spelling does not change meaning."""

import json
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from io import BytesIO
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eventlog.arrivals import Arrival
from eventlog.instants import instant
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.untrusted import MAX_NESTING, BadInput, parse
from mandated.engine.intake.stop_message import StopMessage, read_stop
from mandated.home.config import Config
from mandated.home.toml_files import parse_toml
from mandated.queries.filters import parse_moment, parse_time
from mandated.queries.policies import as_toml, toml_key
from sources.inbox.settings import InboxSettings

fuzz = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
ANY_JSON = msgspec.json.Decoder()
INBOX = InboxSettings().open("inbox", Path("unused"), {})


def made_of(*pieces, others=2):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=others), max_size=12).map("".join)


words = st.text(max_size=8) | made_of("\\", '"', "[", "{", "\\ud83d", "😀", "\0", "\u2028")
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3), max_leaves=6
)


@st.composite
def damaged(draw, documents):
    data = draw(documents)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=2) | st.sampled_from([b"\\", b'"', b"[", b"]", b"\\ud800", b"\n", b"9" * 5000]))
        data = data[:at] + patch + data[at + draw(st.integers(0, 2)) :]
    return data


# Stop messages.

openings = st.sampled_from(["", " ", "@agent ", "@agent[bot], @alice.w ", "please ", "@agent Please, ", "\n"])
stop_words = st.sampled_from(["stop", "STOP", "Cancel", "停", "停止"])


@fuzz
@given(
    openings,
    stop_words,
    st.sampled_from([None, "T-7", "t-120"]),
    st.sampled_from(["", " please", " it now", " @agent"]),
    st.sampled_from(["\n", "\r\n", ". ", ", ", "! ", "，", "。"]),
    st.text(),
)
def test_a_stop_is_one_whatever_follows_its_clause(opening, word, ticket, filler, end, rest):
    clause = f"{opening}{word}{f' {ticket}' if ticket else ''}{filler}"

    assert read_stop(clause) == read_stop(clause + end + rest) == StopMessage((ticket.upper(),) if ticket else ())


@fuzz
@given(
    openings, stop_words, st.sampled_from([" the leak", "ping", ".sh_", " items", "-gap", "车场", " T-1x"]), st.text()
)
def test_a_sentence_that_goes_on_is_no_stop(opening, word, going_on, rest):
    if word.isascii() or not going_on.startswith("."):
        assert read_stop(opening + word + going_on + rest) is None


@fuzz
@given(made_of("stop", "cancel", "停", "止", "@", "a", " ", "please", "T-", "1", ".", ",", "\n", "now", "ſ", "K"))
def test_any_text_is_read_and_a_stop_has_its_word(text):
    if stop := read_stop(text):
        assert any(word in text.casefold() for word in ("stop", "cancel", "停"))
        assert all(ticket in text.upper() for ticket in stop.tickets)


# JSON that others wrote.


@fuzz
@given(values, st.booleans())
def test_valid_json_is_read_as_the_standard_library_reads_it(value, escaped):
    assert parse(json.dumps(value, ensure_ascii=escaped).encode(), ANY_JSON) == value


@fuzz
@given(made_of("\\\\", "\\ud83d", "\\uDE00", "\\u0041", "ud83d", '\\"', "a", others=0))
def test_half_a_surrogate_pair_becomes_the_replacement_character(inside):
    expected = json.loads(f'"{inside}"').encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    assert parse(f'"{inside}"'.encode(), ANY_JSON) == expected


@fuzz
@given(st.integers(MAX_NESTING - 2, MAX_NESTING + 2), words, st.sampled_from(["{}", "[]", "[0]", '["{}"]']))
def test_only_real_nesting_counts_against_the_limit(depth, text, innermost):
    data = f"[{json.dumps(text)}," * (depth - 1) + innermost + "]" * (depth - 1)

    if depth > MAX_NESTING:
        with pytest.raises(BadInput, match="nested deeper"):
            parse(data.encode(), ANY_JSON)
    else:
        assert parse(data.encode(), ANY_JSON) == json.loads(data)


@fuzz
@given(damaged(values.map(lambda value: json.dumps(value).encode())))
def test_damaged_json_is_refused_or_can_be_stored(data):
    with suppress(BadInput):
        value = parse(data, ANY_JSON)
        assert msgspec.json.decode(msgspec.json.encode(value)) == value


# Inbox files.

good_lines = st.fixed_dictionaries(
    {"id": st.integers(0, 99), "thread": st.just("t"), "sender": st.just("bob"), "text": words}
)
FIELDS = ["id", "thread", "sender", "text", "sender_id", "sender_kind", "addressed", "scope", "at", "also", "labels"]
odd_times = st.sampled_from(["0001-01-01T00:00+14:00", "9999-12-31T23:59-14:00", "2026-03-01", 1e18, -1e11, 10**400])
odd_lines = st.builds(
    dict.__or__,
    good_lines,
    st.dictionaries(st.sampled_from([*FIELDS, "url", "closed"]), values | odd_times, max_size=2),
)


def read(data):
    return list(INBOX.read_file(BytesIO(data)))


@fuzz
@given(st.lists(good_lines, max_size=4), st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n", "\n\n "]))
def test_a_file_means_the_same_however_it_was_saved(lines, mark, ending):
    clean = read("".join(json.dumps(line) + "\n" for line in lines).encode())

    assert [arrival.text for (arrival,) in clean] == [line["text"] for line in lines]
    assert read((mark + ending.join(json.dumps(line, ensure_ascii=False) for line in lines)).encode()) == clean
    assert read((mark + json.dumps(lines, indent=1).replace("\n", ending)).encode()) == clean


@fuzz
@given(
    odd_lines.map(lambda line: json.dumps(line).encode()) | damaged(good_lines.map(lambda it: json.dumps(it).encode()))
)
def test_a_bad_line_spoils_no_other_and_whatever_is_taken_can_be_sent_on(line):
    good = b'{"id": "good", "thread": 1, "sender": "bob", "text": "hi"}'

    first, *between, last = read(b"\n".join([good, line, good]))

    assert first == last == read(good)[0]
    for record in between:
        if isinstance(record, BadInput):
            assert str(record).startswith("line ")
        else:
            assert msgspec.json.decode(msgspec.json.encode(record), type=list[Arrival]) == list(record)


@fuzz
@given(damaged(st.lists(good_lines, max_size=3).map(lambda lines: json.dumps(lines).encode())))
def test_a_damaged_array_is_refused_or_gives_keys_of_its_source(data):
    with suppress(BadInput):
        assert all(isinstance(each, BadInput) or each[0].key.startswith("inbox:") for each in read(data))


# TOML.

names = words.filter(lambda word: word.strip(" @").strip())
policies = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["off", "observe", "auto"]),
        "rules": st.dictionaries(
            words, st.fixed_dictionaries({"text": names, "keywords": st.lists(names, max_size=2)}), max_size=2
        ),
        "sources": st.dictionaries(words, st.fixed_dictionaries({"allow": st.lists(names, max_size=2)}), max_size=2),
    }
).map(lambda fields: canonical(msgspec.convert(fields, Policy)))
KEYS = [
    *("mode", "rules.a", "rules.a.text", "rules.a.keywords", "sources", "sources.a", "sources.a.allow", "database"),
    *("sources.a.kind", "sources.a.admission.b.unlisted_addressed", "sources.a.api_url", "sources.a.repositories"),
    *("server.listen", "executor.kind", "executor.command", "executor.hosts", "model.name", "model.base_url"),
    *("model.options.x", "budgets.minutes_per_turn", "budgets.turns_per_ticket"),
]
VALUES = [
    *('"github"', '"feishu"', '"inbox"', '"command"', '"auto"', '""', '"http://[x"', '"http://a:b"', '"a:99999"'),
    *("1", "-1", "9" * 5000, "nan", "inf", "true", "2026-03-01", "[]", '["a"]', '[":"]', "[[1]]", "{}", "{a = 1}"),
]
toml_files = st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=4).map(
    lambda pairs: "".join(f"{key} = {value}\n" for key, value in pairs.items())
)


@fuzz
@given(policies)
def test_a_policy_that_is_shown_and_read_again_is_the_same_version(policy):
    assert policy_hash(parse_toml(as_toml(policy), Policy, "policy.toml")) == policy_hash(policy)


@settings(fuzz, max_examples=400)
@given(toml_files | damaged(toml_files.map(str.encode)).map(lambda data: data.decode(errors="ignore")))
def test_any_toml_is_taken_or_refused_with_its_files_name(text):
    for kind in (Policy, Config):
        try:
            outcome = parse_toml(text, kind, "the.toml")
        except BadInput as refusal:
            outcome = str(refusal)
        assert isinstance(outcome, kind) or outcome.startswith("the.toml: ")


@fuzz
@given(st.sampled_from(["text", "enabled", "keywords", "process"]), st.integers(0, 3), st.characters(codec="utf-8"))
def test_a_misspelled_key_is_named_with_its_table_and_the_nearest(key, at, extra):
    typed = key[:at] + extra + key[at:]
    text = f"[rules.slow]\n{toml_key(typed)} = 1\n"
    assert tomllib.loads(text)

    with pytest.raises(BadInput) as refusal:
        parse_toml(text, Policy, "policy.toml")

    assert f"policy.toml: rules.slow: unknown key `{typed}`; did you mean `{key}`?" in str(refusal.value)


# Times.


@fuzz
@given(st.datetimes(datetime.min.replace(year=2), datetime.max.replace(year=9998)), st.integers(-840, 840))  # noqa: DTZ901
def test_a_time_in_any_zone_is_the_same_instant(naive, offset):
    moment = naive.replace(tzinfo=UTC)
    zoned = moment.astimezone(timezone(timedelta(minutes=offset)))

    assert parse_time(zoned.isoformat()) == parse_time(f" {naive} ") == instant(moment)


@settings(fuzz, max_examples=300)
@given(made_of("2026", "0001", "9999", "-01", "-12", "-31", "T", "00", ":", "+", "Z", "W", "d", "w", "7", "9" * 5000))
def test_any_text_is_refused_or_is_a_position_or_an_instant_of_fixed_width(text):
    with suppress(BadInput):
        moment = parse_moment(text)
        assert isinstance(moment, int) or len(moment) == len("2026-03-01T09:30:00.000000Z")
