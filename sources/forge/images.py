"""Downloads the files that are attached to a forge's messages."""

from typing import Final

import httpx

from eventlog.net import http
from sources.port import MAX_IMAGE_BYTES, SourceError

UUID: Final = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
NOT_ATTACHED: Final = "it is not an attachment on the forge, and the host fetches no other address"

_SECONDS: Final = 20
_MAX_REQUESTS: Final = 3


async def download(url: httpx.URL, authorization: str | None = None) -> bytes:
    """`url` must be one of the forge's own. The forge may redirect to its storage, which never gets the token."""
    headers = {"Authorization": authorization} if authorization else {}
    try:
        async with http.client(seconds=_SECONDS, max_bytes=MAX_IMAGE_BYTES, headers={"User-Agent": "mandated"}) as web:
            for _ in range(_MAX_REQUESTS):
                answer = await web.get(url, headers=headers)
                if answer.is_success:
                    return answer.content
                target = url.join(answer.headers.get("location", ""))
                if not answer.has_redirect_location or target.scheme not in ("https", url.scheme):
                    break
                url, headers = target, headers if (target.scheme, target.netloc) == (url.scheme, url.netloc) else {}
                web.cookies.clear()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SourceError(http.describe(error)) from None
    raise SourceError(f"the forge answered {answer.status_code}")
