"""A message's content as plain text, and whom it mentions."""

import re
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from eventlog.untrusted import BadInput, parse
from sources.feishu.payloads import Mention, Message

_KEY: Final = re.compile(r"@_(?:user_\d+|all\b)(?P<glued>(?=\w))?")
_PLACEHOLDERS: Final = {
    "image": "image",
    "img": "image",
    "file": "file",
    "folder": "folder",
    "audio": "audio",
    "media": "video",
    "sticker": "sticker",
    "emotion": "emoji",
    "interactive": "card",
    "merge_forward": "forwarded messages",
}


class Content(NamedTuple):
    text: str
    mentioned: frozenset[str]
    """open_ids and app ids. Names prove nothing, since anyone can type one."""
    titled: bool = False


class _Plain(msgspec.Struct):
    text: str = ""
    file_name: str | None = None
    image_key: str | None = None


class _Element(msgspec.Struct):
    tag: str
    text: str | None = None
    href: str | None = None
    language: str | None = None
    user_id: str | None = None
    user_name: str | None = None
    image_key: str | None = None


class _Post(msgspec.Struct):
    title: str | None = None
    content: list[list[_Element] | None] | None = None


def content_of(message: Message) -> Content:
    """Never fails. Unreadable content becomes a placeholder, so the message still gets a Decision."""
    names = {each.key: _mention_text(each) for each in message.mentions} | {"@_all": "@all"}
    mentioned = frozenset(id for each in message.mentions for id in (each.account.open_id, each.account.app_id) if id)
    data = message.content.encode()
    try:
        if message.kind == "post":
            by_id = {each.account.open_id: names[each.key] for each in message.mentions if each.account.open_id}
            return _post(data, names | by_id, mentioned)
        if message.kind == "text":
            return Content(_insert_names(parse(data, _Plain).text, names).strip(), mentioned)
        if message.kind == "file" and (name := parse(data, _Plain).file_name):
            return Content(f"[file: {name[:100]}]", mentioned)
    except BadInput:
        return Content("[unreadable message]", mentioned)
    return Content(_placeholder(message.kind), mentioned)


def image_keys(message: Message) -> list[str]:
    data, keys = message.content.encode(), list[str | None]()
    with suppress(BadInput):
        if message.kind == "image":
            keys = [parse(data, _Plain).image_key]
        elif message.kind == "post":
            paragraphs = _read_post(data).content or ()
            keys = [each.image_key for paragraph in paragraphs for each in paragraph or () if each.tag == "img"]
    # They go into a request's path.
    return [key for key in dict.fromkeys(keys) if key and re.fullmatch(r"[\w-]{1,200}", key, re.ASCII)]


def _read_post(data: bytes) -> _Post:
    post = parse(data, _Post)
    if post.title is None and post.content is None:
        return next(iter(parse(data, dict[str, _Post]).values()), post)
    return post


def _post(data: bytes, names: dict[str, str], mentioned: frozenset[str]) -> Content:
    post = _read_post(data)
    paragraphs = [paragraph or [] for paragraph in post.content or ()]
    title = (post.title or "").strip()
    ats = (each.user_id or "" for paragraph in paragraphs for each in paragraph if each.tag == "at")
    text = "\n".join([title, *(_paragraph(paragraph, names) for paragraph in paragraphs)]).strip()
    return Content(text, mentioned | {who for who in ats if who.startswith(("ou_", "cli_"))}, bool(title))


def _paragraph(elements: list[_Element], names: dict[str, str]) -> str:
    parts, after_mention = [], False
    for element in elements:
        part = _element(element, names)
        parts.append(f" {part}" if after_mention and not part.startswith(" ") else part)
        after_mention = element.tag == "at"
    return "".join(parts).rstrip()


def _element(element: _Element, names: dict[str, str]) -> str:
    text = element.text or ""
    match element.tag:
        case "text" | "md":
            return _insert_names(text, names)
        case "a":
            return f"{text} ({element.href})" if text and element.href not in (None, text) else element.href or text
        case "at":
            who = "@_all" if element.user_id == "all" else element.user_id or ""
            return names.get(who) or _mention_text(Mention(who, who, element.user_name))
        case "code_block":
            return f"```{(element.language or '').lower()}\n{text.rstrip()}\n```"
        case "hr":
            return "---"
        case _:
            return _placeholder(element.tag)


def _insert_names(text: str, names: dict[str, str]) -> str:
    def name(key: re.Match[str]) -> str:
        if key[0] not in names:
            return key[0]
        # Chinese needs no space after a mention, but without one the next word would become part of the name.
        return names[key[0]] + ("" if key["glued"] is None else " ")

    return _KEY.sub(name, text)


def _mention_text(mention: Mention) -> str:
    """A mention as one word, so that "@Code Agent 停止" is a stop, and mentioning "Kim, stop" is not."""
    # Chinese has no spaces, so a stop word inside a name would end the mention.
    return "@" + ("_".join(re.findall(r"[^\W停]+", mention.name or mention.account.open_id or "")) or "someone")


def _placeholder(kind: str) -> str:
    return f"[{_PLACEHOLDERS.get(kind, 'unsupported content')}]"
