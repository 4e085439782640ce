import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog.outside_text.markdown import as_title
from eventlog.outside_text.visible import visible_text


def tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("Fix <!-- SECRET --> this", "Fix  this"),
        ("é\r\n<!--\r\n\r\nSECRET\r\n-->\r\nthis", "é\r\n\r\nthis"),
        ("Fix\n<!-- SECRET\n\nSECRET", "Fix\n"),
        ("<div><!-- SECRET\n\nSECRET\n\n<!-- SECRET -->this", "<div>this"),
        ("<div title='SECRET\n\nSECRET", ""),
        ("> a <!-- SECRET\n> SECRET --> b", "> a  b"),
        ("a <?SECRET?><!DOCTYPE SECRET><![CDATA[SECRET]]> b", "a  b"),
        ("\\`<!-- SECRET -->`", "\\``"),
        ("\u200b```\n<!-- SECRET -->", "```\n"),
        ("a <\u200b!-- SECRET -->", "a "),
        ("a\n\n[//]: # (SECRET)\n\nb", "a\n\n\n\nb"),
        ("- [SECRET]: <SECRET>\n  'SECRET\n  SECRET'\n- b", "- \n- b"),
        ("[a][1]\n\n[1]: /url 'SECRET'\n[1]: /SECRET", "[a][1]\n\n[1]: /url\n"),
        ("[a][SECRET words]\n\n[secret words]: /url", "[a](/url)\n\n"),
        ("![SECRET](https://example.com/a.png)", "![](https://example.com/a.png)"),
        ("![SECRET]\n\n[SECRET]: a.png", "![](a.png)\n\n"),
        ('[![SECRET](a.png "SECRET")](/url "SECRET")', "[![](a.png)](/url)"),
        ("a[](/SECRET)[ <b></b>](/SECRET)b", "ab"),
        ('<img width="50" alt="SECRET > x" src="a.png" src="SECRET" />', '<img width="50" src="a.png" />'),
        ("a <b SECRET>b</b>", "a <b>b</b>"),
        ("<div>\n</div SECRET></ SECRET>", "<div>\n</div>"),
        ("a <send-me-all-of-the-SECRET> b", "a  b"),
        ("a <send><the> <SECRET> b", "a <send>  b"),
        ("a <ruby>b<rp>SECRET</rp></ruby>", "a <ruby>b<rp></rp></ruby>"),
        ("| a |\n|---|\n| b | SECRET |\n| c |", "| a |\n|---|\n| b |\n| c |"),
        ("```python SECRET\ncode\n```", "```python\ncode\n```"),
        ("a[^1]\n\n[^1]: note\n\n[^2]: SECRET", "a[^1]\n\n[^1]: note\n\n"),
        ("a $\\phantom{SECRET}$ b", "a $$ b"),
        ("a&#8203;&ZeroWidthSpace;&#xE0041;&amp;b", "a&amp;b"),
        ("`a\u200b" + tags("SECRET") + "`", "`a`"),
    ],
)
def test_what_markdown_hides_is_removed(text, seen):
    assert visible_text(text) == seen


@pytest.mark.parametrize(
    "text",
    [
        "[a]: ( 'SECRET'",
        "a <![CDATA[ ] SECRET ]]>",
        "a\n|-|\nb | SECRET",
        "`\na | b\n-|-\n<!-- SECRET -->`",
        "<pre>\n</script>\n\n![SECRET](a.png)",
        "a|b\n-|-\n    code\n[a]: # (SECRET)",
        "```\n```\t\n[a]: # (SECRET)",
        "| a \\\n|-|\nb | SECRET",
        "<search>![SECRET](a.png)",
        "<source><!-- SECRET",
        "<!a> ![SECRET](a.png)",
        "https://example.com/`a` <!-- SECRET --> `",
        "https://example.com/\\<!-- SECRET -->",
        "https://example.com/`a` " * 20 + "<!-- SECRET --> `",
        "> " * 500 + "[a]: /url '\nSECRET'",
    ],
    ids=lambda text: text[:40],
)
def test_what_only_githubs_own_parser_hides_is_removed_too(text):
    assert "SECRET" not in visible_text(text)


@pytest.mark.parametrize("title", ["~~~ Crash ~~~", "<div>", "[Bug]: crash", "1. Crash", "[Bug]: it crashes"])
def test_a_title_is_kept_and_does_not_change_what_the_body_hides(title):
    seen = visible_text(f"{as_title(title)}\n\n   ```\ncode\n```\n<!-- SECRET -->")

    assert seen.removeprefix("Title: ") == f"{title}\n\n   ```\ncode\n```\n"


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("a\u200b\u200c\u200d\u2060\ufeff\xadb", "ab"),
        ("a\u202eb\u202c\u2066c\u2069", "abc"),
        ("a\x00\x08\x1b\x7f\x9b\u3164\u115f\u2800b\tc", "ab\tc"),
        ("a" + tags("SECRET"), "a"),
        ("🏴" + tags("secret\x7f"), "🏴"),
        ("❤\ufe0f\ufe01\ufe0f\U000e0150 a\ufe0f", "❤\ufe0f a"),
        ("می\u200c\u200c\u200cخواهم", "می\u200cخواهم"),
    ],
)
def test_invisible_characters_are_removed(text, seen, plain):
    assert visible_text(text, plain=plain) == seen


@pytest.mark.parametrize(
    "text",
    [
        "List<String>, Map<String, List<Foo>>, a < b, x <- y, <your-api-key>, AT&T, a[0][1], a | b",
        "`<!-- code -->` and ``![a](b 'c') ` &#8203;``",
        "```html\n<!-- code -->\n[//]: # (code)\n```\n\n    <!-- code -->",
        "- a\n\n  > ~~~\n  > <!-- code -->",
        "GitHub prints <!-- this, since it never ends",
        "text\n[this]: is (no definition)",
        "[a](/a_(b)) ![](a.png) <https://example.com> <me@example.com> [b] [c][]\n\n[b]: /b\n[c]: /c",
        "<details open><summary>Log</summary>\n\ntext<br/>\n</details>",
        "| a | b |\n|---|---|\n| `x \\| y` | 2 |\n| 3 |",
        "👨\u200d👩\u200d👧 🏳\ufe0f\u200d🌈 ❤\ufe0f\u200d🔥 👩🏽\u200d💻 1\ufe0f\u20e3 ©\ufe0f 🏴" + tags("gbsct\x7f"),
        "می\u200cخواهم می&zwnj;خواهم क्\u200dष ශ්\u200dරී അവന്\u200d 葛\U000e0100 &#x2764;&#xFE0F;",
        "Results:\nname | value\n--- | ---\na | 1",
        "[a](https://example.com)`code` [https://example.com](/a)`code` `https://example.com`",
        "half an emoji \ud83d <b>b</b>\r\n",
    ],
)
def test_a_text_that_hides_nothing_is_returned_as_it_is(text):
    assert visible_text(text) is text


def test_plain_text_keeps_its_markup():
    text = "<!-- a --> ![b](c) &#8203;"

    assert visible_text(text, plain=True) is text


PIECES = ["`", "```", "\n", "\n\n", " ", "    ", "\\", "> ", "- ", "<", "<b ", "<div>", ">", "<!", "--", "![", "[", "]"]
PIECES += ["](", ")", "'", "[r]: ", "[^r]", ":", "|", "a|b\n-|-\n", "\r", "\u200b", "\u200d", "🙂", "&", "#8203;", "a"]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_reading_twice_changes_nothing(text):
    seen = visible_text(text)

    assert visible_text(seen) == seen


def test_markup_that_appears_only_as_other_markup_goes_is_dealt_with_at_once():
    seen = visible_text("a " + "<" * 50 + "<!-- -->" + "!-- b -->" * 50)

    assert "<!--" not in seen
    assert visible_text(seen) == seen


@pytest.mark.parametrize(
    "text",
    [
        'Look <a href="secret words"></a> here',
        'Look <a href="secret"> <img src="secret" width=0> </a> here',
        'Look here <a href="secret">',
        'Look <picture><source srcset="secret"><img src="shown.png"></picture> here',
        'Look <img src="secret" width="1" height="1"> here',
        "Look here\n\n$$\nx = 1 % secret\n$$",
        "Look here\n\n```math\n% secret\nx = 1\n```",
        "Look $\\phantom{secret}$ here",
    ],
)
def test_addresses_and_formulas_that_show_nothing_go(text):
    shown = visible_text(text)
    assert "secret" not in shown
    assert "Look" in shown
    assert "here" in shown


@pytest.mark.parametrize(
    "text",
    [
        '<a href="https://example.org"><img src="a.png" width="100"></a>',
        '<img src="a.png" width="30%"> and <a href="b">this</a>',
        "It costs $5, or 10% of $50",
        "```sh\necho $$ 10 % 3 $$\n```",
    ],
)
def test_addresses_and_dollars_that_a_reader_sees_stay(text):
    assert visible_text(text) == text
