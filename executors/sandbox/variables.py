"""Which of the service's environment variables an agent gets."""

import re
from collections.abc import Mapping
from typing import Final

from eventlog.masking import Secrets
from executors.sandbox.processes import NotStarted
from executors.settings import ExecutorSettings

_SECRET_NAME: Final = re.compile(r"(KEY|TOKEN|SECRET|PASS|PASSWORD|PASSWD|CREDENTIALS?|AUTH)\Z", re.IGNORECASE)
_LOCALE_NAME: Final = re.compile(r"TZ|LANG|LANGUAGE|LC_\w+")


def configured_variables(settings: ExecutorSettings, environ: Mapping[str, str], secrets: Secrets) -> dict[str, str]:
    """The variables of `env` and `pass_env`. Raises NotStarted if one holds a secret of the service."""
    variables = {name: environ[name] for name in settings.pass_env if name in environ} | settings.env
    for name, value in variables.items():
        if secrets.occur_in(value.encode(errors="surrogateescape")):
            raise NotStarted(
                f"{name} would give the agent one of this service's secrets; take it out of [executor], and name "
                "a model's key under [executor.model]"
            )
    return variables


def passed_secrets(settings: ExecutorSettings, environ: Mapping[str, str]) -> list[str]:
    """The values of `pass_env` whose names say that they are secret. The agent may not report or commit them."""
    return [environ.get(name, "") for name in settings.pass_env if _SECRET_NAME.search(name)]


def agents_secrets(settings: ExecutorSettings, environ: Mapping[str, str]) -> list[str]:
    """The values that a transcript may not hold. `pass_env` is how secrets are meant to be given."""
    passed = [environ.get(name, "") for name in settings.pass_env if not _LOCALE_NAME.fullmatch(name)]
    named = [value for name, value in settings.env.items() if _SECRET_NAME.search(name)]
    return passed_secrets(settings, environ) + named + [value for value in passed if not value.startswith("/")]


def model_key(settings: ExecutorSettings, environ: Mapping[str, str]) -> str:
    """Empty if the model needs no key. Raises NotStarted if the key's variable is not set."""
    name = settings.model and settings.model.api_key_env
    if not name:
        return ""
    if not (key := environ.get(name, "").strip()):
        raise NotStarted(f"{name}, named under [executor.model], is not set; set it in the service's environment")
    return key
