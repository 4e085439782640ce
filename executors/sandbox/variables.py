"""Which of the service's environment variables an agent gets."""

from collections.abc import Mapping

from eventlog.masking import Secrets
from executors.sandbox.processes import NotStarted
from executors.settings import ExecutorSettings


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


def model_key(settings: ExecutorSettings, environ: Mapping[str, str]) -> str:
    """Empty if the model needs no key. Raises NotStarted if the key's variable is not set."""
    name = settings.model and settings.model.api_key_env
    if not name:
        return ""
    if not (key := environ.get(name, "").strip()):
        raise NotStarted(f"{name}, named under [executor.model], is not set; set it in the service's environment")
    return key
