"""The Feishu Source, put together. What needs the network is imported on first use, so reading a file starts fast."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Final

import msgspec

from eventlog.arrivals import Arrival
from eventlog.findings import Finding
from eventlog.untrusted import BadInput
from sources.feishu.config import FeishuConfig
from sources.feishu.keys import Conversation
from sources.feishu.payloads import read_envelope, read_event, read_item
from sources.feishu.translation import Translator, milliseconds
from sources.port import Channel, Delivery, Intake, Later, Source, SourceError, Unauthorized

if TYPE_CHECKING:
    from sources.feishu.api import Api
    from sources.feishu.connection import LongConnection
    from sources.feishu.history import History
    from sources.feishu.receiver import Reader

_TOPIC_BACKSTORY: Final = 200
_DIRECT_BACKSTORY: Final = 50


class FeishuSource(Source):
    def __init__(self, name: str, settings: FeishuConfig, environ: Mapping[str, str]) -> None:
        super().__init__(name)
        self._settings = settings
        self._environ = environ
        self._bot = settings.bot
        self._connection: LongConnection | None = None
        self._reader: Reader | None = None

    @cached_property
    def _api(self) -> "Api | None":
        if (secret := self._secret(self._settings.app_secret_env)) is None:
            return None
        from sources.feishu.api import Api

        return Api(self._settings, secret)

    @cached_property
    def channel(self) -> Channel | None:  # type: ignore[override]
        if self._api is None:
            return None
        from sources.feishu.channel import FeishuChannel

        return FeishuChannel(self.name, self._api)

    def read(self, record: bytes) -> Sequence[Arrival]:
        """A line is an event as Feishu sends it, unencrypted, or an entry of a group's history."""
        translator = Translator(self.name, self._settings, self._bot)
        envelope = read_envelope(record)
        if envelope.header or envelope.type:
            return translator.event(read_event(envelope, self._settings.app_id))
        try:
            message = read_item(record)
        except BadInput as error:
            raise BadInput(f"neither a Feishu event with a `header` nor an entry of history: {error}") from None
        return translator.messages([message], direct=False)

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        from sources.feishu.callback import authenticate, is_url_check

        token, key = self._secret(self._settings.verification_token_env), self._secret(self._settings.encrypt_key_env)
        if self._settings.events != "callback" or not token or (self._settings.encrypt_key_env and not key):
            raise Unauthorized(f"{self.name} is not set up for callbacks")
        envelope = authenticate(headers, body, token, key)
        if is_url_check(envelope):
            return Delivery(answer={"challenge": envelope.challenge or ""})
        if self._reader is None:
            # Until listening begins, nobody knows whether the event is older than the first start.
            raise Later(1)
        return Delivery(await self._reader.arrivals(envelope))

    def place(self, thread: str) -> str | None:
        conversation = Conversation.of(self.name, thread)
        if conversation is None:
            return None
        # A direct chat is a place of its own, so that following a made-up key cannot pass a group off as one.
        return f"{self.name}:{conversation.chat}" if conversation.root else thread

    def listens(self, thread: str) -> bool:
        conversation = Conversation.of(self.name, thread)
        return conversation is not None and (conversation.root is None or conversation.chat in self._settings.chats)

    async def listen(self, intake: Intake) -> None:
        if self._api is None and self._settings.app_secret_env:
            await intake.failed(f"the environment variable {self._settings.app_secret_env} is empty or not set")
        if self._api is None and self._settings.events == "websocket":
            return
        from anyio import create_task_group

        from sources.feishu.connection import LongConnection
        from sources.feishu.receiver import Reader

        self._reader = reader = Reader(self.name, self._settings, self._api, self._translator, intake)
        if self._api is None:
            await reader.resumed()
            return
        if self._settings.events == "websocket":
            self._connection = LongConnection(self._api)
        async with create_task_group() as tasks:
            tasks.start_soon(reader.poll, self._api)
            await (self._connection.run(reader) if self._connection else reader.connected())

    async def backstory(self, thread: str) -> Sequence[Arrival]:
        where = Conversation.of(self.name, thread)
        if where is None or self._api is None or not self.listens(thread):
            return ()
        history = self._history(patient=False)
        if where.root is None:
            messages = await history.latest(where.chat, _DIRECT_BACKSTORY)
        elif root := await history.message(where.root):
            replies = await history.topic(root.topic, 0, _TOPIC_BACKSTORY) if root.topic else []
            messages = [root, *(each for each in replies if each.id != root.id)]
        else:
            messages = []
        # An Executor chooses the keys that it follows, and must not reach another chat by making one up.
        kept = [each for each in messages if each.chat == where.chat and not each.recalled]
        return (await self._translator()).messages(kept, direct=where.root is None)

    async def past(self, since: datetime, cursor: str | None) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
        """The configured groups, one after the other, each with the topics that began since then."""
        history, translator = self._history(patient=True), await self._translator()
        reached = msgspec.json.decode(cursor, type=dict[str, int]) if cursor else {}
        for chat in self._settings.chats:
            start = max(milliseconds(since), reached.get(chat, 0))
            async for page in history.chat(chat, start):
                found = {each.id: each for each in page if each.created >= start}
                for topic in sorted({each.topic for each in found.values() if each.topic and not each.root}):
                    found |= {each.id: each for each in await history.topic(topic, 0)}
                reached[chat] = max([start, *(each.created for each in page)])
                kept = sorted((each for each in found.values() if not each.recalled), key=lambda each: each.created)
                yield translator.messages(kept, direct=False), msgspec.json.encode(reached).decode()

    async def check(self) -> list[Finding]:
        from sources.feishu.checks import findings

        return await findings(self.name, self._settings, self._environ, self._api)

    def secrets(self) -> Sequence[str]:
        settings = self._settings
        variables = (settings.app_secret_env, settings.verification_token_env, settings.encrypt_key_env)
        api = vars(self).get("_api")
        held = [*map(self._secret, variables), *(api.tokens if api else ())]
        return [secret for secret in (*held, self._connection.url if self._connection else None) if secret]

    async def aclose(self) -> None:
        if api := vars(self).get("_api"):
            await api.aclose()

    async def _translator(self) -> Translator:
        self._bot = self._bot or (await self._signed_in().bot()).open_id
        return Translator(self.name, self._settings, self._bot)

    def _history(self, *, patient: bool) -> "History":
        from anyio import sleep

        from sources.feishu.history import History

        return History(self._signed_in(), wait=sleep if patient else None)

    def _signed_in(self) -> "Api":
        if self._api is None:
            raise SourceError(f"{self.name} has no App Secret; set `app_secret_env` and the variable that it names")
        return self._api

    def _secret(self, variable: str | None) -> str | None:
        return (self._environ.get(variable, "").strip() or None) if variable else None
