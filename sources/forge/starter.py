"""What `mandated init` writes for a forge."""

from eventlog.starter import Starter, fill_template


def forge_starter(
    name: str, kind: str, variables: str, *, api_url: str, repository: str, bot: str | None, allow: list[str]
) -> Starter:
    """`name` is the Source's, and the names of its environment variables begin with `variables`."""
    owner, to_do = repository.partition("/")[0], []
    if not bot:
        bot = f"{owner}-agent"
        to_do.append(f"In mandated.toml, set `bot` to the login of the bot's account. `{bot}` is a guess.")
    if not allow:
        to_do.append(f"In policy.toml, only `{owner}` may ask for work. If that is an organization, list people.")
    to_do.append(f"Put the bot's token in the environment variable {variables}_TOKEN.")
    names = {"token_env": f"{variables}_TOKEN", "secret_env": f"{variables}_WEBHOOK_SECRET"}
    config = fill_template(__package__, "config", kind=kind, bot=bot, repository=repository, api_url=api_url, **names)
    policy = fill_template(__package__, "policy", allow=allow or [owner])
    config, policy = (text.replace("[sources.NAME", f"[sources.{name}") for text in (config, policy))
    return Starter(config, policy, to_do)
