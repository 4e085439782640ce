import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sources.forge.defusing import defuse, defuse_title, marker
from sources.forge.mentions import mentions


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("cc @acme/everyone, (@bob)", "cc @\u200bacme/everyone, (@\u200bbob)"),
        ("https://example.com/@scope/name", "https://example.com/%40scope/name"),
        ("> @bob", "> @\u200bbob"),
        ("&#64;bob &commat;bob", "&#64;\u200bbob &commat;\u200bbob"),
        ("![x](https://example.com/?secret)", "!\u200b[x](https://example.com/?secret)"),
        ("[[https://example.com/a.png]]", "[\u200b[https://example.com/a.png]]"),
        ("\\[\\[a.png]] &#91;[b.png]]", "\\[\u200b\\[a.png]] &#91;\u200b[b.png]]"),
        ("List<String> <!-- hidden", "List&lt;String> &lt;!-- hidden"),
        ("\\`@bob`", "\\`@\u200bbob`"),
        ("a | b\n--|--\n`x | @bob`", "a | b\n--|--\n`x | @\u200bbob`"),
    ],
)
def test_what_would_ping_load_or_hide_is_disarmed(text, safe):
    assert defuse(text) == safe


@pytest.mark.parametrize(
    "text",
    [
        "Use `@property` and `List<String>`.",
        "Write `rows = [[1]]`.",
        "```python\n@cache\ndef f(): ...\n```",
        "See https://example.com/a?b=c#d or write to me@example.com",
        "a < b @ noon, 你好 **done** [link](https://example.com)",
    ],
)
def test_code_links_and_plain_prose_are_left_alone(text):
    assert defuse(text) == text


@pytest.mark.parametrize("frame", ["{}", "`{}`", "```\n{}\n```"])
def test_no_marker_can_be_forged(frame):
    assert "<!-- mandated:" not in defuse(frame.format(marker("k-2")))


def test_a_title_is_one_line_that_pings_nobody():
    assert defuse_title("Fix\nfor @bob") == "Fix for @\u200bbob"


PIECES = [
    "@bob",
    "`",
    "```",
    "\n",
    "\n\n",
    " ",
    "    ",
    "\\",
    "> ",
    "- ",
    "<b>",
    "</code>",
    "<!--",
    "-->",
    "_",
    "*",
    "a",
]
PIECES += ["![x](y)", "[", "](", ")", "https://x.y/", "&#64;bob", "~~~", "\r"]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_arrangement_of_markup_gets_a_mention_or_html_through(text):
    safe = defuse(text)

    assert not mentions("bob", safe)
    assert "[[" not in re.sub(r"<code.*?</code>", " ", MarkdownIt().render(safe), flags=re.DOTALL)
    assert not re.search(r"<img|<b>|<!--", MarkdownIt().render(safe))
