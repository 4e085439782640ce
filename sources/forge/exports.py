"""Reads what people save from GitHub: the output of `gh --json` and of the REST API, and GH Archive's events."""

import re
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import EXPORTED, Arrival
from eventlog.untrusted import BadInput, parse
from sources.forge.config import ForgeConfig
from sources.forge.payloads import (
    Body,
    Comment,
    Issue,
    Label,
    Number,
    Payload,
    Repository,
    Review,
    Time,
    User,
    UserText,
)
from sources.forge.threads import REPOSITORY
from sources.forge.translation import Translator

T = TypeVar("T", bound=UserText)

_PAGE: Final = re.compile(rf"https?://[^/]+/({REPOSITORY})/(issues|pulls?)/([1-9][0-9]{{0,17}})(?![0-9])")
_GH_ADVICE: Final = "run gh with --json number,url,title,body,author,createdAt,labels,comments"
# The events of GH Archive that bring a message, each with the actions that do.
_ARCHIVED: Final = {
    "IssuesEvent": ("opened",),
    "PullRequestEvent": ("opened",),
    "IssueCommentEvent": ("created",),
    "PullRequestReviewCommentEvent": ("created",),
    "PullRequestReviewEvent": ("created", "submitted"),
}
_ABSENT: Final = msgspec.Raw()


class ExportedMessage(NamedTuple):
    repository: str
    """Empty if the file does not say."""
    issue: Issue
    written: UserText
    repository_id: int | None = None


class _Shape(Payload, frozen=True):
    """The fields that tell the formats apart."""

    event: msgspec.Raw = _ABSENT
    thread: msgspec.Raw = _ABSENT
    repo: msgspec.Raw = _ABSENT
    payload: msgspec.Raw = _ABSENT
    html_url: msgspec.Raw = _ABSENT
    author: msgspec.Raw = _ABSENT
    title: msgspec.Raw = _ABSENT
    number: msgspec.Raw = _ABSENT
    user: msgspec.Raw = _ABSENT
    submitted_at: msgspec.Raw = _ABSENT


class _Author(Payload, frozen=True):
    login: str = ""
    is_bot: bool = False

    @property
    def user(self) -> User:
        """Its `id` is GraphQL's, and must not be taken for the account's number."""
        login = self.login.removeprefix("app/")
        return User(login=login, type="Bot" if self.is_bot or login != self.login else "User")


class _GhText(Payload, frozen=True, rename="camel"):
    author: _Author | None = None
    body: Body | None = None
    url: str | None = None
    created_at: Time | None = None


class _GhIssue(_GhText, frozen=True):
    number: Number | None = None
    title: Body = ""
    labels: tuple[Label, ...] = ()
    comments: tuple[_GhText, ...] = ()


class _ArchivedRepository(Payload, frozen=True):
    name: str
    id: int | None = None


class _ArchivedEvent(Payload, frozen=True):
    type: str
    repo: _ArchivedRepository
    payload: msgspec.Raw


class _Subjects(Payload, frozen=True):
    action: str | None = None
    issue: msgspec.Raw = _ABSENT
    pull_request: msgspec.Raw = _ABSENT
    comment: msgspec.Raw = _ABSENT
    review: msgspec.Raw = _ABSENT


def read_export(record: bytes, wanted: Callable[[str], bool]) -> list[ExportedMessage] | None:
    """None if the record has none of these formats. `wanted` says whether a repository's events are worth reading."""
    try:
        shape = parse(record, _Shape)
    except BadInput:
        return None
    if shape.event or shape.thread:
        return None
    if shape.repo and shape.payload:
        return _from_archive(parse(record, _ArchivedEvent), wanted)
    if shape.html_url or (shape.user and shape.number):
        return [_from_api(record, Issue if shape.number else Review if shape.submitted_at else Comment)]
    if shape.author:
        return _from_gh(parse(record, _GhIssue))
    if shape.number and shape.title:
        raise BadInput(f"`author` is missing; {_GH_ADVICE}")
    return None


def _from_archive(event: _ArchivedEvent, wanted: Callable[[str], bool]) -> list[ExportedMessage]:
    if event.type not in _ARCHIVED or not wanted(event.repo.name):
        return []
    subjects = parse(bytes(event.payload), _Subjects)
    if subjects.action not in _ARCHIVED[event.type]:
        return []
    issue = parse(bytes(subjects.issue or subjects.pull_request or b"{}"), Issue)
    written: UserText = issue
    if subjects.comment:
        written = parse(bytes(subjects.comment), Comment)
    elif subjects.review:
        written = parse(bytes(subjects.review), Review)
    elif not issue.title:  # Some events name a pull request and leave out what it says.
        return []
    return [ExportedMessage(event.repo.name, issue, written, event.repo.id)]


def _from_api(record: bytes, kind: type[UserText]) -> ExportedMessage:
    written = parse(record, kind)
    page = _PAGE.match(written.html_url or "")
    if isinstance(written, Issue):
        return ExportedMessage(page[1] if page else written.repository_name, written, written)
    if page is None:
        raise BadInput("`html_url` is not that of a comment on an issue or a pull request")
    return ExportedMessage(page[1], Issue(number=int(page[3])), written)


def _from_gh(found: _GhIssue) -> list[ExportedMessage]:
    page = _PAGE.match(found.url or "")
    if not (number := int(page[3]) if page else found.number):
        raise BadInput(f"`number` and `url` are missing; {_GH_ADVICE}")
    as_pull: dict[str, object] = {"pull_request": {}} if page and page[2] != "issues" else {}
    issue = _filled(msgspec.convert({"number": number, **as_pull}, Issue), found)
    issue = replace(issue, title=found.title, labels=found.labels)
    written: list[UserText] = [issue]
    for comment in found.comments:
        if not (anchor := re.search(r"#issuecomment-([0-9]{1,18})$", comment.url or "")):
            raise BadInput("a comment has no `url`, which holds its id; use a newer gh")
        written.append(_filled(Comment(id=int(anchor[1])), comment))
    page = page or next((_PAGE.match(comment.url or "") for comment in found.comments), None)
    return [ExportedMessage(page[1] if page else "", issue, each) for each in written]


def _filled(written: T, text: _GhText) -> T:
    user = text.author.user if text.author else None
    return replace(written, user=user, body=text.body, html_url=text.url, created_at=text.created_at)


def translate(source: str, settings: ForgeConfig, messages: Sequence[ExportedMessage]) -> list[Arrival]:
    """With the keys that a webhook would give. An opening post's key has the repository's name if its id is unknown."""
    arrivals = []
    for name, issue, written, id in messages:
        name = name or _only_repository(settings)
        if not re.fullmatch(REPOSITORY, name):
            raise BadInput(f"{name[:100]!r} is not the name of a repository")
        if not (
            arrival := Translator(source, settings, Repository(id=id or 0, full_name=name)).message(issue, written)
        ):
            continue
        if id is None and arrival.opening:
            key = arrival.key.replace(":opened-0-", f":opened-{name.lower()}-", 1)
            arrival = replace(arrival, key=key, same_as={})
        # An old file has old names, which must not be taken for a rename.
        arrivals.append(replace(arrival, place_id=None, opening_post=None, facts=arrival.facts | {EXPORTED: "true"}))
    return arrivals


def _only_repository(settings: ForgeConfig) -> str:
    if len(settings.repositories) > 1 or settings.repositories[0].endswith("*"):
        raise BadInput(f"`url` is missing, so the repository is not known; {_GH_ADVICE}")
    return settings.repositories[0]
