"""Templates, and the one stylesheet and script that every page carries."""

import re
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from io import BytesIO
from typing import Any, Final
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from mandated.queries.earlier_commands import current_pause
from mandated.queries.policies import changed_entries, toml_value
from mandated.queries.printable import counted, one_line, printable, short_hash
from mandated.web.route import LABELLERS, OPERATORS, AppState, HttpCall
from projections.snapshot import Snapshot

_ASSETS: Final = files(__package__) / "assets"
_STYLE: Final = (_ASSETS / "panel.css").read_text("utf-8")
_SCRIPT: Final = "\n".join((_ASSETS / name).read_text("utf-8") for name in ("panel.js", "sign_in.js"))
_ID: Final = re.compile(r"(?<![\w/:#=-])[TD]-[0-9]{1,18}(?![\w/-])")
_TONES: Final = {
    **dict.fromkeys(("accept", "completed", "merged", "sent", "right", "auto"), "good"),
    **dict.fromkeys(("working", "queued", "would_accept", "observe", "override", "skill", "waiting"), "busy"),
    **dict.fromkeys(("awaiting_answer", "blocked", "over_budget", "unavailable", "default_updated", "trial"), "warn"),
    "awaiting_approval": "warn",
    **dict.fromkeys(("stop", "failed", "undelivered", "wrong"), "bad"),
}


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY: Final = (
    f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(_SCRIPT)}; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def _shown(value: Any) -> Any:
    """Characters that would reorder or hide text are shown as escapes, as on the terminal."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _time(at: str) -> Markup:
    """A time that was tampered with is shown as it is."""
    try:
        moment = datetime.fromisoformat(at)
    except (ValueError, TypeError):
        return Markup('<span class="pill bad">unreadable time: {}</span>').format(one_line(str(at), 30))
    year = "" if moment.year == datetime.now(UTC).year else f" {moment.year}"
    short = f"{moment.day} {moment:%b}{year}, {moment:%H:%M}"
    return Markup('<time datetime="{}" title="{} UTC">{}</time>').format(at, f"{moment:%Y-%m-%d %H:%M:%S}", short)


def _page_of(id: str) -> str:
    return f"/tickets/{id}" if id.startswith("T-") else f"/why?subject={id}"


def _prose(sentence: str) -> Markup:
    """Renders one of the program's own sentences, with ids as links and `backticks` as code."""

    def linked(text: str) -> str:
        return _ID.sub(lambda id: f'<a href="{_page_of(id[0])}">{id[0]}</a>', escape(text))

    parts = re.split(r"`([^`]+)`", printable(sentence))
    return Markup("".join(f"<code>{escape(part)}</code>" if n % 2 else linked(part) for n, part in enumerate(parts)))


def address(path: str, given: dict[str, Any] | None = None, /, **more: Any) -> str:
    query = urlencode(
        {name: value for name, value in ((given or {}) | more).items() if value not in (None, "")}, doseq=True
    )
    return f"{path}?{query}" if query else path


# An error that begins otherwise may begin with a name or a value that someone typed, so it keeps its case.
_OWN_OPENING: Final = "(the|there|this|that|these|it|a|an|no|not|nothing|more|only|you|your|give|write|choose) "

_templates: Final = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "style": Markup(_STYLE),
    "script": Markup(_SCRIPT),
    "address": address,
    "own_opening": _OWN_OPENING,
    "changed_entries": changed_entries,
}
_templates.tests["web_address"] = lambda url: bool(url and re.match(r"https?://", url, re.IGNORECASE))
_templates.filters |= {
    "time": _time,
    # Jinja's own cuts at the last space, which loses all of a sentence that is written without spaces.
    "truncate": lambda text, length: text if len(text) <= length else text[: length - 1] + "…",
    "prose": _prose,
    "case_class": lambda message: "" if re.match(_OWN_OPENING, message) else " as-typed",
    "page": _page_of,
    "toml": toml_value,
    "tone": lambda word: _TONES.get(word, "quiet"),
    "words": lambda word: word.replace("_", " "),
    "short": short_hash,
    "number": "{:,}".format,
    "percent": "{:.0%}".format,
    "counted": counted,
}


def fragment(template: str, call: HttpCall, status: int = 200, /, **values: Any) -> Response:
    role = call.holder.role
    about = {"holder": call.holder, "may_command": role in OPERATORS, "may_label": role in LABELLERS}
    pieces = _templates.get_template(template).generate(about, query=dict(call.http.query_params), **values)
    # As one string, a long page would take up to four bytes for each letter.
    html = BytesIO()
    html.writelines(map(str.encode, pieces))
    return HTMLResponse(html.getvalue(), status)


def page(template: str, call: HttpCall, state: Snapshot, /, **values: Any) -> Response:
    return fragment(template, call, paused=current_pause(state), reads_only=call.app.service is None, **values)


def error_page(call: HttpCall, status: int, message: str) -> Response:
    heading = HTTPStatus(status).phrase.capitalize()
    return fragment("error.html", call, status, paused=False, reads_only=False, heading=heading, message=message)


def sign_in_page(app: AppState) -> Response:
    has_provider = app.installation.config.server.oidc is not None
    return HTMLResponse(_templates.get_template("sign_in.html").render(has_provider=has_provider), 401)


def callback_page() -> Response:
    return HTMLResponse(_templates.get_template("callback.html").render())
