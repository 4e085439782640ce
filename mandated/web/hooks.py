"""`POST /hooks/<source>`. It answers 2xx only once the messages are stored durably."""

import asyncio
from contextlib import AsyncExitStack
from typing import Final

import anyio
import anyio.lowlevel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from eventlog.arrivals import Receipt
from eventlog.batches import batches
from eventlog.untrusted import MAX_RECORD_BYTES, BadInput
from mandated.home.failures import log_failure
from mandated.service.passes import Service
from mandated.web.connections import MAX_UNTRUSTED, has_arrived, trust
from mandated.web.responses import error_response, json_response
from sources.port import Delivery, Source, Unauthorized

_READ_SECONDS: Final = 30
_SMALL_BYTES: Final = 16 * 1024
_LARGE_BYTES: Final = 512 * 1024
_LARGE_AT_ONCE: Final = 4
_LARGE_WAITING: Final = 32
_BATCH: Final = 2_000
"""Messages in one transaction, so that a stop can be recorded between two."""
_REJECTIONS_NAMED: Final = 100
_TOO_LARGE: Final = f"a webhook's body may have {MAX_RECORD_BYTES // 1024**2} MB"
_TOO_MANY: Final = "too many large webhooks are waiting; send it again"


class Hooks:
    def __init__(self, service: Service) -> None:
        self._service = service
        # A signature can be checked only on the whole body, so strangers could fill the memory with large ones.
        self._large = anyio.Semaphore(_LARGE_AT_ONCE)
        self._one_by_one = {name: anyio.Lock() for name in service.installation.sources}
        self.totals: dict[str, Receipt] = {name: Receipt() for name in service.installation.sources}
        """Counts since the start, by Source. Dropped messages are recorded nowhere else."""

    async def take(self, request: Request) -> Response:
        source = self._service.installation.sources.get(request.path_params["source"].rstrip("/"))
        if source is None:
            return error_response(404, "there is no such Source")
        try:
            if has_arrived(request):
                return await self._answer(source, request, await request.body())
            async with AsyncExitStack() as stack:
                return await self._answer(source, request, await self._wait_for_body(request, stack))
        except HTTPException as error:
            return error_response(error.status_code, error.detail)
        except (TimeoutError, ClientDisconnect):
            return error_response(408, "the body did not arrive in time")
        except Unauthorized as error:
            return error_response(401, str(error))
        except BadInput as error:
            self.totals[source.name].rejected += 1
            return error_response(400, str(error))
        except Exception as error:
            log_failure(f"a webhook of {source.name}", error)
            return error_response(503, "it could not be stored; send it again")

    async def _answer(self, source: Source, request: Request, body: bytes) -> Response:
        if len(body) > _SMALL_BYTES:
            await self._yield_to_others(source.name)
        delivery = await source.hook(request.headers, body)
        trust(request)
        receipt = await self._store(source.name, delivery)
        counts = receipt.counts()
        if receipt.rejected:
            return json_response(counts | {"errors": receipt.problems[:_REJECTIONS_NAMED]}, 400)
        return json_response(delivery.answer or counts)

    async def _wait_for_body(self, request: Request, stack: AsyncExitStack) -> bytes:
        if int(request.headers.get("content-length", 0)) > MAX_RECORD_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        body = bytearray()
        async with asyncio.timeout(_READ_SECONDS):
            async for chunk in request.stream():
                if len(body) <= _LARGE_BYTES < len(body) + len(chunk):
                    if self._large.statistics().tasks_waiting >= _LARGE_WAITING:
                        raise HTTPException(503, _TOO_MANY)
                    await stack.enter_async_context(self._large)
                body += chunk
                if len(body) > MAX_RECORD_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
        return bytes(body)

    async def _yield_to_others(self, source: str) -> None:
        """A Source may have to parse a body to check it. Let other tasks run between two such bodies."""
        lock = self._one_by_one[source]
        if lock.statistics().tasks_waiting >= MAX_UNTRUSTED:
            raise HTTPException(503, _TOO_MANY)
        async with lock:
            await anyio.lowlevel.checkpoint()

    async def _store(self, source: str, delivery: Delivery) -> Receipt:
        receipt = Receipt(dropped=0 if delivery.arrivals or delivery.rejected else 1)
        receipt.rejected, receipt.problems = len(delivery.rejected), list(delivery.rejected)
        for batch in batches(delivery.arrivals, _BATCH):
            receipt.add(stored := await self._service.intake(source).receive(batch))
            receipt.problems += stored.problems
        self.totals[source].add(receipt)
        return receipt
