"""The service's side of one turn on a worker: it answers each request."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Final, assert_never

import anyio
import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from eventlog.masking import Secrets
from executors.git.mirror import Mirror, start_ref
from executors.port import ExecutorError, Host, Refusal, Repository, Turn, TurnResult
from executors.remote import messages
from executors.remote.commit_store import Custody
from executors.sandbox.transcript import Transcript
from executors.sandbox.workspace import Checkout, Workspace
from executors.settings import ExecutorSettings

_PIECE_BYTES: Final = 4_000_000
_REQUEST: Final = msgpack.Decoder(messages.AnyRequest)

logger: Final = logging.getLogger("mandated.workers")


class Attendance:
    def __init__(
        self,
        settings: ExecutorSettings,
        turn: Turn,
        host: Host,
        workspace: Workspace,
        mirror: Mirror | None,
        transcript: Transcript,
        secrets: Secrets,
    ) -> None:
        self.turn, self.secrets = turn, secrets
        self.worker = "the worker"
        self.called_off = anyio.Event()
        self.ended = anyio.Event()
        self.result: TurnResult | None = None
        self._settings, self._host, self._workspace = settings, host, workspace
        self._mirror, self._transcript = mirror, transcript
        self._custody = Custody(workspace, turn.repository.branch if turn.repository else "")
        self._pack: BinaryIO | None = None
        self._transcribed = 0
        self._told_to_end = False

    async def handle(self, data: bytes) -> bytes:
        try:
            return msgpack.encode(messages.Answer(await self._answer(_REQUEST.decode(data))))
        except (Refusal, ExecutorError) as error:
            return msgpack.encode(messages.Declined(self.secrets.mask(str(error))))

    async def saved_turn(self) -> int:
        return (await self._custody.read()).turn

    def remark(self, text: str) -> None:
        """For both the transcript and the service's log."""
        self._transcript.note(text)
        logger.warning("%s: %s", self.turn.briefing.ticket, text)

    def close(self) -> None:
        if self._pack:
            self._pack.close()

    async def _answer(self, request: messages.AnyRequest) -> object:
        match request:
            case messages.Claim():
                return await self._brief(request)
            case messages.Beat():
                self._transcribe(request.offset, request.transcript)
                return await self._await_call_off()
            case messages.Call():
                await self._host.call(msgspec.json.decode(request.call, type=dict[str, Any]))
            case messages.Read():
                return await self._host.read(request.thread)
            case messages.Skill():
                return await self._host.skill(request.name)
            case messages.Spent():
                await self._host.spent(request.tokens)
            case messages.Fetch():
                return await self._origin(request.known)
            case messages.Piece():
                return self._piece(request.offset)
            case messages.Save():
                await self._custody.keep(request.commits, self.turn.number)
            case messages.End():
                self._transcribe(request.offset, request.transcript)
                cause = request.result.cause and request.result.cause.replace(request.path, str(self._transcript.path))
                self.result = replace(request.result, cause=cause)
                if request.result.outcome == "interrupted":
                    self._transcript.note("called off" if self.called_off.is_set() else f"interrupted: {cause}")
                self.ended.set()
            case _:
                assert_never(request)
        return None

    async def _brief(self, claim: messages.Claim) -> messages.Job:
        turn, saved = self.turn, await self._custody.read()
        self.worker = claim.worker
        self._transcript.note(f"on the worker {claim.worker}")
        if claim.held != turn.number - 1:
            notice = self._notice_of_move(max(claim.held, saved.turn))
            turn = replace(turn, briefing=replace(turn.briefing, prompt=f"{turn.briefing.prompt}\n\n{notice}"))
        if turn.repository and self._mirror:
            # An address can hold a credential too.
            turn = replace(turn, repository=replace(turn.repository, url=self._mirror.folder.name, authorization=None))
        return messages.Job(
            turn=turn,
            kind=self._settings.kind,
            commit_settings=self._settings.commits,
            restore=saved.commits if saved.turn > claim.held else None,
        )

    def _notice_of_move(self, latest: int) -> str:
        if not self.turn.repository:
            kept = f"as turn {latest} left it" if latest else "empty"
        else:
            kept = f"at the last commits known from turn {latest}" if latest else "at what was published, if anything"
        self.remark(f"turn {self.turn.number} is on {self.worker}, which did not run the last; its directory is {kept}")
        return (
            f"The turn before this one did not run on this machine, so your directory is {kept}. "
            "Any other work of earlier turns is missing: look before you rely on it."
        )

    async def _await_call_off(self) -> bool:
        assert self._settings.temporal
        with anyio.move_on_after(self._settings.temporal.silence_seconds / 5):
            await (anyio.sleep_forever() if self._told_to_end else self.called_off.wait())
        self._told_to_end = self.called_off.is_set()
        return self._told_to_end

    def _transcribe(self, offset: int, lines: bytes) -> None:
        if new := lines[self._transcribed - offset :]:
            self._transcribed += len(new)
            self._transcript.write(new.decode(errors="replace"))

    async def _origin(self, known: list[bytes]) -> messages.Origin:
        repository, mirror = self.turn.repository, self._mirror
        if not (repository and mirror):
            raise ExecutorError("this Ticket has no repository")
        heads = await mirror.refresh(repository)
        await self._note_checkout(repository, mirror, published=heads.branch is not None)
        refs = await mirror.refs()
        self.close()
        with TemporaryDirectory(dir=self._workspace.root) as folder:
            pack = await mirror.pack(refs.values(), known, Path(folder))
            self._pack = pack.open("rb") if pack else None
            return messages.Origin(heads, refs, pack.stat().st_size if pack else 0)

    async def _note_checkout(self, repository: Repository, mirror: Mirror, *, published: bool) -> None:
        """The checks before a push rest on this, so it is not left to the worker."""
        checkout = self._workspace.checkout.read()
        if checkout is None or checkout.branch != repository.branch:
            checkout = Checkout(branch=repository.branch, start=None)
        if repository.start and not published and checkout.start is None:
            checkout = replace(
                checkout, start=await mirror.fetch_start(repository, start_ref(self.turn.briefing.ticket))
            )
        self._workspace.checkout.write(checkout)

    def _piece(self, offset: int) -> bytes:
        if self._pack is None:
            raise ExecutorError("nothing was fetched")
        self._pack.seek(offset)
        return self._pack.read(_PIECE_BYTES)
