"""Finds the images that a Markdown text shows."""

import html
import re
from collections.abc import Iterable
from typing import Any, Final

import pyromark

_SOURCE: Final = re.compile(r"""<img\b[^<>]*?\ssrc\s*=\s*["']?([^\s"'<>]+)""", re.IGNORECASE)


def image_addresses(visible: str) -> list[str]:
    """Give it the result of `visible_text`. Code shows no images."""
    if "![" not in visible and "<img" not in visible.lower():
        return []
    found: list[str] = []
    markup: list[str] = []
    events: Iterable[Any] = pyromark.events(visible.encode(errors="replace").decode())
    for event in events:
        match event:
            case {"Start": {"Image": {"dest_url": address}}}:
                found.append(address)
            case {"Html": code} | {"InlineHtml": code}:
                markup.append(code)
    found += map(html.unescape, _SOURCE.findall("".join(markup)))
    return list(dict.fromkeys(filter(None, found)))
