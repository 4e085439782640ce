"""The Feishu Source. Modules that need the network are imported on first use, so reading a file starts fast."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Final

import anyio
import msgspec

from eventlog.arrivals import Arrival
from eventlog.findings import Finding
from eventlog.untrusted import BadInput, parse
from sources.configuration import secret_in
from sources.feishu.config import FeishuConfig
from sources.feishu.payloads import Envelope, read_event, read_item
from sources.feishu.translation import ChatThread, Translator, milliseconds
from sources.port import Attachment, Channel, Delivery, Intake, Later, ReadMessage, Source, SourceError, Unauthorized

if TYPE_CHECKING:
    from sources.feishu.api import Api
    from sources.feishu.connection import LongConnection
    from sources.feishu.receiver import Receiver

_MAX_TOPIC_MESSAGES: Final = 200
_MAX_DIRECT_MESSAGES: Final = 50


class FeishuSource(Source):
    def __init__(self, name: str, settings: FeishuConfig, environ: Mapping[str, str]) -> None:
        super().__init__(name)
        self._settings = settings
        self._environ = environ
        self._app_secret = secret_in(environ, settings.app_secret_env)
        self._token = secret_in(environ, settings.verification_token_env)
        self._encrypt_key = secret_in(environ, settings.encrypt_key_env)
        self._bot = settings.bot
        self._connection: LongConnection | None = None
        self._receiver: Receiver | None = None

    @cached_property
    def _api(self) -> "Api | None":
        if not self._app_secret:
            return None
        from sources.feishu.api import Api

        return Api(self._settings, self._app_secret)

    @cached_property
    def channel(self) -> Channel | None:  # type: ignore[override]
        if self._api is None:
            return None
        from sources.feishu.channel import FeishuChannel

        return FeishuChannel(self.name, self._api)

    def read(self, record: bytes) -> Sequence[Arrival]:
        """A line is an event as Feishu sends it, unencrypted, or an entry of a group's history."""
        translator = Translator(self.name, self._settings, self._bot)
        envelope = parse(record, Envelope)
        if envelope.header or envelope.type:
            event = read_event(envelope, self._settings.app_id)
            return translator.event(event) if event else []
        try:
            message = read_item(record)
        except BadInput as error:
            raise BadInput(f"neither a Feishu event with a `header` nor an entry of history: {error}") from None
        return translator.messages([message], direct=False)

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        from sources.feishu.callback import authenticate, is_url_check

        token, key = self._token, self._encrypt_key
        if self._settings.events != "callback" or not token or (self._settings.encrypt_key_env and not key):
            raise Unauthorized(f"{self.name} is not set up for callbacks")
        envelope = authenticate(headers, body, token, key)
        if is_url_check(envelope):
            return Delivery(answer={"challenge": envelope.challenge or ""})
        if self._receiver is None:
            # Until `listen` runs, there is no cursor to tell whether the event is older than the first start.
            raise Later(1)
        return Delivery(await self._receiver.arrivals(envelope))

    def place(self, thread: str) -> str | None:
        where = ChatThread.of(self.name, thread)
        if where is None:
            return None
        # A direct chat is its own place, so that an agent cannot reach a group through a made-up direct key.
        return f"{self.name}:{where.chat}" if where.root else thread

    def listens(self, thread: str) -> bool:
        where = ChatThread.of(self.name, thread)
        return where is not None and (where.root is None or where.chat in self._settings.chats)

    async def listen(self, intake: Intake) -> None:
        if self._api is None and self._settings.app_secret_env:
            await intake.failed(f"the environment variable {self._settings.app_secret_env} is empty or not set")
        if self._api is None and self._settings.events == "websocket":
            return
        from sources.feishu.connection import LongConnection
        from sources.feishu.receiver import Receiver

        self._receiver = receiver = Receiver(self.name, self._settings, self._api, self._translator, intake)
        if self._api is None:
            await receiver.load_cursor()
            return
        if self._settings.events == "websocket":
            self._connection = LongConnection(self._api)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(receiver.poll, self._api)
            await (self._connection.run(receiver) if self._connection else receiver.connected())

    async def backstory(self, thread: str) -> Sequence[Arrival]:
        where = ChatThread.of(self.name, thread)
        if where is None or self._api is None or not self.listens(thread):
            return ()
        from sources.feishu.history import History

        history = History(self._api)
        if where.root is None:
            messages = await history.latest(where.chat, _MAX_DIRECT_MESSAGES)
        elif root := await history.message(where.root):
            replies = await history.topic(root.topic, 0, _MAX_TOPIC_MESSAGES) if root.topic else []
            messages = [root, *(each for each in replies if each.id != root.id)]
        else:
            messages = []
        # An agent chooses the Threads that it follows, and must not reach another chat through a made-up key.
        kept = [each for each in messages if each.chat == where.chat and not each.recalled]
        return (await self._translator()).messages(kept, direct=where.root is None)

    async def images(self, message: ReadMessage) -> Sequence[Attachment]:
        where = ChatThread.of(self.name, message.thread)
        if where is None or self._api is None:
            return ()
        from sources.feishu.images import attachments

        return await attachments(self._api, where, message)

    async def past(self, since: datetime, cursor: str | None) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
        """Reads the configured groups one after another, each with the topics that started after `since`."""
        from sources.feishu.history import History

        history, translator = History(self._require_api(), wait=anyio.sleep), await self._translator()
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
        api = vars(self).get("_api")
        held = [self._app_secret, self._token, self._encrypt_key, *(api.tokens if api else ())]
        return [secret for secret in (*held, self._connection.url if self._connection else None) if secret]

    async def aclose(self) -> None:
        if api := vars(self).get("_api"):
            await api.aclose()

    async def _translator(self) -> Translator:
        self._bot = self._bot or (await self._require_api().bot()).open_id
        return Translator(self.name, self._settings, self._bot)

    def _require_api(self) -> "Api":
        if self._api is None:
            raise SourceError(f"{self.name} has no App Secret; set `app_secret_env` and the variable that it names")
        return self._api
