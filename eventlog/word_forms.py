"""The regular forms of an English word, so that a search for `timeout` finds `timeouts`, and the other way round.

A search asks for each form. Unlike an index of stems, that adds nothing to the cost of storing a message.
"""

import re
from typing import Final

_WORD: Final = re.compile("[a-z]{3,30}")
_LONGEST_ENDING: Final = len("ging")
_SHORT_SYLLABLE: Final = "[^aeiou][aeiou][^aeiouwxy]"


def forms_of(word: str) -> list[str]:
    """The word itself comes first."""
    guesses = [word[: len(word) - cut] + end for cut in range(_LONGEST_ENDING + 1) for end in ("", "e", "y")]
    families = [_family(guess) for guess in guesses if _WORD.fullmatch(guess)]
    return list(dict.fromkeys([word, *(form for family in families if word in family for form in family)]))


def _family(base: str) -> list[str]:
    """`base`, and what it becomes with -s, -ed and -ing."""
    if re.search("[^aeiou]y$", base):
        return [base, f"{base[:-1]}ies", f"{base[:-1]}ied", f"{base}ing"]
    plural = f"{base}es" if base.endswith(("s", "x", "z", "ch", "sh")) else f"{base}s"
    stems = [base.removesuffix("e")]
    if re.search(f"{_SHORT_SYLLABLE}$", base):
        # One syllable always doubles its last letter (`logged`), and a longer word may (`committed`, `opened`).
        stems = [base + base[-1], *([] if re.fullmatch(f"[^aeiou]*{_SHORT_SYLLABLE}", base) else stems)]
    # Without a vowel before the ending, `thing` would be a form of `the`.
    return [base, plural, *(stem + end for stem in stems if re.search("[aeiouy]", stem) for end in ("ed", "ing"))]
