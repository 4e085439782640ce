"""Hostile texts of the largest size that is taken in.

Each is read in seconds at most. Work that grows with the square of the size would run into the test's timeout.
"""

import pytest

from eventlog.outside_text.visible import visible_text
from eventlog.policy import fold_case
from eventlog.untrusted import MAX_TEXT_CHARACTERS as SIZE
from mandated.audit.redaction.quoting import Quotations
from sources.forge.defusing import MAX_CHARACTERS, defuse
from sources.forge.mentions import mentions

pytestmark = pytest.mark.timeout(60)


def filled(*units):
    return "".join(unit * (SIZE // len(units) // len(unit)) for unit in units)


SHAPES = {
    "open images": filled("!["),
    "open comments": filled("a <!--"),
    "open attributes": filled('a <a b="'),
    "deep quotation": filled(">", "a\n"),
    "deep list": filled("- ", "a\n"),
    "wide table": filled("|a", "|a")[: SIZE // 4] + "\n" + "|-" * (SIZE // 8) + "\n" + "a\n" * (SIZE // 4),
    "long address, used often": "[a]: " + filled("x")[: SIZE // 2] + "\n\n" + "![a]" * (SIZE // 50),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_hostile_markdown_is_read_and_hides_no_request(shape):
    text = f"{SHAPES[shape]}\n\n<!-- SECRET -->\n\n@agent stop"

    seen = visible_text(text)

    assert seen.endswith("@agent stop")
    assert "SECRET" not in seen
    assert len(seen) < len(text) * 2
    assert mentions("agent", text)
    assert len(defuse(text)) < MAX_CHARACTERS + 100


def test_a_heap_of_accents_is_folded():
    assert fold_case("E\u0301 " + filled("\u0301", "\u0316") + " SLOW").split()[::2] == ["é", "slow"]


@pytest.mark.parametrize("unit", ["\\", "&#1", "a."])
def test_a_quotation_is_found_in_hostile_text(unit):
    assert Quotations([filled(unit) + " p@ss!W0rd#1"]).found_in(filled(unit) + "p@ss!W0rd#1")
