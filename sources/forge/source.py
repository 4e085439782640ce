"""The Source of a forge. Modules that need the network are imported on first use, so reading a file starts fast."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.findings import Finding
from eventlog.outside_text.images import image_addresses
from eventlog.untrusted import BadInput, parse
from sources.configuration import secret_in
from sources.forge import webhooks
from sources.forge.config import ForgeConfig
from sources.forge.credentials import Credentials
from sources.forge.long_texts import in_thread_if_long
from sources.forge.names import RepositoryNames
from sources.forge.payloads import Repository
from sources.forge.threads import find_thread, parse_thread
from sources.forge.translation import Translator
from sources.forge.webhooks import WebhookEvent
from sources.port import Attachment, Channel, Delivery, Forge, Intake, Later, ReadMessage, Source, SourceError

if TYPE_CHECKING:
    from sources.forge.checks import Checks
    from sources.forge.client import Client, Endpoints
    from sources.forge.watch import ForgeWatch

E = TypeVar("E", bound=WebhookEvent)


class _Line(msgspec.Struct, frozen=True):
    event: str
    payload: msgspec.Raw


class ForgeSource(Source, Generic[E]):
    event_header: ClassVar[str]
    lookup_seconds: ClassVar[float]
    """How long a webhook may wait for the API. The forge waits only a little longer for the answer."""

    def __init__(
        self, name: str, settings: ForgeConfig, environ: Mapping[str, str], credentials: Credentials | None
    ) -> None:
        super().__init__(name)
        self._settings = settings
        self._webhook_secret = secret_in(environ, settings.webhook_secret_env)
        self._credentials = credentials
        self._intake: Intake | None = None
        self._names = RepositoryNames(name, settings)
        self._threads_moved_to: dict[int, str] = {}
        """By id, the name in each repository's latest webhook."""

    @abstractmethod
    def _connect(self, credentials: Credentials) -> "Client": ...

    @abstractmethod
    def _checks(self) -> type["Checks"]: ...

    @abstractmethod
    def _decode(self, name: str, body: bytes) -> E | None:
        """None for an event or action that this Source ignores."""

    @abstractmethod
    def _translate(self, event: E, heads: Mapping[str, int]) -> Sequence[Arrival]:
        """What the payload alone says. `heads` maps commits to the Tickets' pull requests that end in them."""

    @abstractmethod
    async def _failures(self, event: E) -> Sequence[Arrival]:
        """For a webhook about CI."""

    @abstractmethod
    async def _attachments(
        self, api: "Endpoints", number: int, message: ReadMessage, addresses: list[str]
    ) -> list[Attachment]:
        """`addresses` are those of the images that the message's text shows."""

    @cached_property
    def _client(self) -> "Client | None":
        return None if self._credentials is None else self._connect(self._credentials)

    @cached_property
    def channel(self) -> Channel | None:  # type: ignore[override]
        if self._client is None:
            return None
        from sources.forge.channel import ForgeChannel

        return ForgeChannel(self._client)

    @cached_property
    def forge(self) -> Forge | None:  # type: ignore[override]
        if self._client is None or self.watch is None:
            return None
        from sources.forge.pull_requests import PullRequests

        return PullRequests(self.name, self._client, self.watch.published)

    @cached_property
    def watch(self) -> "ForgeWatch | None":  # type: ignore[override]
        if self._client is None:
            return None
        from sources.forge.watch import ForgeWatch

        return ForgeWatch(self.name, self._client, self._names)

    def read(self, record: bytes) -> Sequence[Arrival]:
        line = parse(record, _Line)
        event = self._decode(line.event, bytes(line.payload))
        return self._arrivals(event, {}) if event else ()

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        webhooks.verify(self._webhook_secret, headers, body)
        if (name := headers.get(self.event_header.lower())) is None:
            raise BadInput(f"the header {self.event_header} is missing")
        if self.watch:
            self.watch.webhook(name, body)
        if (event := self._decode(name, body)) is None:
            return Delivery()
        if self._client and self._names.was_anothers(event.repository):
            # It may be a late one. Requests under its name would then read the other repository.
            if (repository := await self._find(self._client, event.repository)) is None:
                return Delivery(self._arrivals(event, {}))
            event = replace(event, repository=repository)
        self._names.notice(event.repository)
        try:
            await self._move_threads(event.repository)
        except (SourceError, Later, TimeoutError) as error:
            # The Engine still moves the webhook's own Thread, but only if the Source listens under the new name.
            if not self._names.covers(event.repository.full_name):
                cause = str(error) or "the API did not answer in time"
                return Delivery(rejected=[f"the repository's new name could not be checked; send it again: {cause}"])
        delivery = await self._deliver(event)
        return replace(delivery, arrivals=self._heard(delivery.arrivals))

    async def _find(self, client: "Client", repository: Repository) -> Repository | None:
        from sources.forge.moves import find_repository

        with suppress(SourceError, Later), anyio.move_on_after(self._patience):
            return await find_repository(client.endpoints(repository.full_name), str(repository.id))
        return None

    async def _move_threads(self, repository: Repository) -> None:
        name = repository.full_name
        if not (self._client and self._intake):
            return
        if self._threads_moved_to.get(repository.id) != name:
            from sources.forge.moves import follow_repository

            with anyio.fail_after(self._patience):
                await follow_repository(self._client, self._intake, self._names, str(repository.id), name)
            self._threads_moved_to[repository.id] = name
        if not self._names.covers(name):
            self._names.keep_listening(await self._intake.watched())

    async def confirm_place(self, thread: str, place_id: str) -> None:
        if self._client:
            from sources.forge.moves import confirm_place

            await confirm_place(self._client, self._intake, self._names, thread, place_id)

    async def _deliver(self, event: E) -> Delivery:
        if not (event.issue or event.pull_request):
            return Delivery(await self._failures(event))
        arrivals = await in_thread_if_long(event.characters, lambda: self._arrivals(event, {}))
        if any(arrival.notice == "merged" for arrival in arrivals):
            arrivals = await self._with_merge_facts(event, arrivals)
        elif event.issue and event.issue.is_pull_request:
            arrivals = await self._with_heads(event, event.issue.number, arrivals)
        return Delivery(arrivals)

    def place(self, thread: str) -> str | None:
        found = find_thread(thread)
        return found.place if found and found.source == self.name else None

    def listens(self, thread: str) -> bool:
        found = find_thread(thread)
        return found is not None and found.source == self.name and self._names.listens(found)

    async def listen(self, intake: Intake) -> None:
        self._intake = intake
        if self._settings.poll_seconds and self._client and self.watch:
            from sources.forge.polling import Poller

            await Poller(self.name, self._client, intake, self._names, self.watch.polled).run()
        elif self._settings.poll_seconds and self._settings.credentials_env and not self._webhook_secret:
            await intake.failed(f"${self._settings.credentials_env} is not set, so nothing is read")

    async def backstory(self, thread: str) -> Sequence[Arrival]:
        if self._client is None:
            return ()
        from sources.forge.history import backstory

        return await backstory(self._client, parse_thread(thread))

    async def images(self, message: ReadMessage) -> Sequence[Attachment]:
        thread = parse_thread(message.thread)
        if self._client is None or thread.number is None:
            return ()
        addresses = await anyio.to_thread.run_sync(image_addresses, message.text)
        return await self._attachments(self._client.endpoints(thread.repository), thread.number, message, addresses)

    def past(self, since: datetime, cursor: str | None) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
        if self._client is None:
            raise BadInput(f"the Source {self.name!r} has no credentials to read the forge with; `doctor` says more")
        from sources.forge.history import past

        return past(self.name, self._client, since, cursor)

    async def team_members(self, team: str) -> Mapping[str, str]:
        if self._client is None:
            raise SourceError(f"the Source {self.name} has no credentials to read teams with")
        from sources.forge.teams import members_of

        return await members_of(self._client, team)

    async def check(self) -> list[Finding]:
        return await self._checks()(self.name, self._settings, self._webhook_secret).run(self._client)

    def secrets(self) -> Sequence[str]:
        held = [self._webhook_secret, *(self._credentials.secrets() if self._credentials else ())]
        return [secret for secret in held if secret]

    async def aclose(self) -> None:
        if client := vars(self).get("_client"):
            await client.transport.aclose()

    @property
    def _patience(self) -> float:
        """Without polling there is no second chance, so the lookup goes on after the forge has stopped waiting."""
        return self.lookup_seconds if self._settings.poll_seconds else 60

    def _translator(self, event: WebhookEvent) -> Translator:
        return Translator(self.name, self._settings, event.repository)

    def _arrivals(self, event: E, heads: Mapping[str, int]) -> Sequence[Arrival]:
        return self._heard(self._translate(event, heads))

    def _heard(self, arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
        return [arrival for arrival in arrivals if arrival.former_place or self.listens(arrival.thread)]

    async def _heads(self, repository: Repository) -> dict[str, int]:
        """A commit status names no pull request, so it is matched to a Ticket's by its commit."""
        return {
            watched.head: thread.number
            for watched in (await self._intake.watched() if self._intake else ())
            if watched.pull_request and watched.head and watched.place_id in (None, str(repository.id))
            if (thread := find_thread(watched.thread)) and thread.number and thread.repository == repository.full_name
        }

    async def _with_heads(self, event: WebhookEvent, number: int, arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
        """The payload of a comment does not say what its pull request holds."""
        if self._client is None or not arrivals or any(arrival.notice for arrival in arrivals):
            return arrivals
        from sources.forge.forks import may_start_work, with_heads

        api = self._client.endpoints(event.repository.full_name)
        with suppress(Later, TimeoutError), anyio.fail_after(self.lookup_seconds):
            # A webhook can arrive before `listen` has set the Intake.
            if not self._intake or any(map(may_start_work, arrivals, await self._intake.standing(arrivals))):
                return await with_heads(api, self._translator(event), number, arrivals)
        return arrivals

    async def _with_merge_facts(self, event: WebhookEvent, merge: Sequence[Arrival]) -> Sequence[Arrival]:
        """The payload of a merge has neither its reviews nor its commits."""
        if self._client is None or (pull := event.pull_request) is None:
            return merge
        from sources.forge.merges import merge_notice

        api = self._client.endpoints(event.repository.full_name)
        with suppress(SourceError, Later, TimeoutError), anyio.fail_after(self._patience):
            return [await merge_notice(api, self._translator(event), pull, event.sender)]
        # A stored Trigger cannot be amended, so leave it to polling or the Watch, which get all the facts.
        if self._settings.poll_seconds or (self.watch and await self.watch.read_later(event.repository, pull.number)):
            return ()
        return merge
