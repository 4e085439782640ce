import pytest

from sources.forge.mentions import mentions


@pytest.mark.parametrize(
    "body",
    [
        "@Agent",
        "(@agent)",
        "@agent, please",
        "@agent你好",
        "请@agent看看",
        "Over to @agent.",
        "@agent[bot] go",
        "**@agent** go",
        "_@agent_ go",
        "- [ ] @agent",
        "| a |\n|---|\n| @agent |",
        "> quoted\r\n\r\n@agent go",
        "`code` then @agent",
        "```\ncode\n```\n@agent go",
        "<!-- template -->\n@agent go",
        "<details>\n@agent go\n</details>",
        "<code>x</code> @agent",
        "<script>x</script> @agent",
        "a < b, so @agent",
        "\x00 @agent 🙂",
    ],
)
def test_a_mention_in_prose_is_found(body):
    assert mentions("agent", body)


@pytest.mark.parametrize(
    "body",
    [
        "> @agent fix this",
        "> quoted\n@agent continues the quotation",
        "- > @agent",
        "<blockquote>\n\n@agent\n\n</blockquote>",
        "`@agent`",
        "``a ` @agent``",
        "```\n@agent\n```",
        "~~~\n@agent",
        "    @agent",
        "<pre>@agent</pre>",
        "see <code>@agent</code>",
        "<!-- @agent -->",
        "text <!-- @agent --> text",
        "<!--\n\n@agent\n\n-->",
        "<!-- never closed\n\n@agent",
        "[@agent](https://example.com)",
        "![@agent](x.png)",
        '<img alt="@agent">',
        "[note]: # (@agent)",
        "[^unused]: @agent go",
        "| a |\n|---|\n| b | @agent |",
        "<div><?php @agent ?></div>",
        "<div title='> @agent'>",
        "see <script>@agent</script>",
        "<rp>@agent</rp>",
        "```text @agent\n```",
        "@\u200bagent",
        "https://example.com/@agent",
        "@agent-dev",
        "@agents",
        "@agent_two",
        "@agent.io",
        "me@agent.io",
        "me@agent",
        "@agent/team",
        "agent",
    ],
)
def test_what_only_looks_like_a_mention_is_none(body):
    assert not mentions("agent", body)


def test_a_title_is_read_apart_from_the_body():
    assert mentions("agent", "@agent go", title="```")
    assert mentions("agent", "", title="@agent fix the typo")
    assert not mentions("agent", "", title="Rename `@agent`")


@pytest.mark.parametrize("unit", ["[", "![", "*a_ ", "a<!--", "> ", "- ", "<a ", "a|b\n-|-\n"])
@pytest.mark.parametrize("frame", ["@agent go\n\n{}", "{}\n\n@agent go"])
def test_hostile_markdown_neither_crashes_nor_hides_a_mention_beside_it(unit, frame):
    assert mentions("agent", frame.format(unit * 5_000))


def test_a_mention_is_found_however_deep_its_list():
    assert mentions("agent", "- " * 30 + "@agent go")
    assert mentions("agent", "- " * 5_000 + "@agent go")
