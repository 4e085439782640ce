"""The URL that is notified when something needs a person."""

from contextlib import suppress

import httpx

from eventlog.findings import Finding
from mandated.home.installation import Installation


def notify_url(installation: Installation) -> httpx.URL | None:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(installation.environ.get(installation.config.health.notify_url_env or "", "").strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    return None


def check_notify_url(installation: Installation) -> list[Finding]:
    """Sends nothing. The message leaves out the variable's name, in case the secret URL was written in its place."""
    if installation.config.health.notify_url_env is None:
        return []
    if notify_url(installation) is None:
        message = "`notify_url_env` must name an environment variable that holds an http:// or https:// URL"
        return [Finding("problem", "notifications", message)]
    return [Finding("ok", "notifications", "the URL is set")]
