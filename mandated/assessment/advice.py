"""Which setting to change when `doctor`'s call to the router's model fails."""

import re
from typing import Final

from mandated.assessment.endpoint import EndpointError, PromptCut
from mandated.assessment.settings import ModelSettings

_JSON_MODE: Final = 'Set options = { response_format = { type = "json_object" } } under [model].'
_TOO_LONG: Final = re.compile(r"context|too (long|large)|too many tokens|reduce the length", re.IGNORECASE)


def advice_for(error: EndpointError, settings: ModelSettings) -> str:
    """Empty if the error's own message says what to do."""
    if isinstance(error, PromptCut):
        return ""
    if error.status in (401, 403):
        return "Check api_key_env under [model], and the key that it names."
    if error.status == 429 and not _TOO_LONG.search(error.said):
        return "The key has reached a rate limit or has no credit left."
    if error.status in (400, 413, 422, 429, 500):
        if refused := [key for key in settings.options if re.search(rf"\b{re.escape(key)}\b", error.said)]:
            return f"Remove `{refused[0]}` from options under [model]."
        if re.search("response_format|json_schema|json schema", error.said, re.IGNORECASE):
            return _JSON_MODE
        if error.status == 413 or _TOO_LONG.search(error.said):
            return "Lower bytes_per_call under [model], or give the model a larger context."
    return "Check base_url, name, api_key_env and options under [model]."
