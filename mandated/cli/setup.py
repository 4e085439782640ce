"""`init`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import UsageError, print_json, say, warn
from mandated.home.first_files import Choices, first_files
from mandated.home.init import create_home


def init(
    *,
    github: Annotated[str | None, Parameter(help="Set up a trial on this repository: OWNER/REPO.")] = None,
    bot: Annotated[str | None, Parameter(help="The login of the bot's GitHub account.")] = None,
    api_url: Annotated[str | None, Parameter(help="For GitHub Enterprise: https://HOST/api/v3.")] = None,
    allow: Annotated[tuple[str, ...], Parameter(help="Who may ask for work. Default on GitHub: OWNER.")] = (),
    agent: Annotated[Literal["opencode"] | None, Parameter(help="The coding agent to set up.")] = None,
    model_url: Annotated[str | None, Parameter(help="The OpenAI-compatible endpoint of the agent's model.")] = None,
    model: Annotated[str | None, Parameter(help="That model's name.")] = None,
    context_tokens: Annotated[int | None, Parameter(help="The size of that model's context.")] = None,
    output_tokens: Annotated[int | None, Parameter(help="The length of its longest answer.")] = None,
    as_json: AsJson = False,
    home: Home,
) -> None:
    if (bot or api_url) and github is None:
        raise UsageError("--bot and --api-url go with --github")
    if (model_url or model or context_tokens or output_tokens) and agent is None:
        raise UsageError("--model-url, --model, --context-tokens and --output-tokens go with --agent")
    choices = Choices(
        github=github,
        bot=bot,
        api_url=api_url,
        allow=allow,
        agent=agent,
        model_url=model_url,
        model=model,
        context_tokens=context_tokens,
        output_tokens=output_tokens,
    )
    files = first_files(choices)
    created = create_home(home, files.config, files.policy)
    kept = [path for path in (home.config_file, home.policy_file) if str(path) not in created]
    to_do = [] if home.config_file in kept else files.to_do
    for path in kept if choices != Choices() else ():
        warn(f"warning: {path} was there already, so the options changed nothing in it")
    if as_json:
        print_json({"home": str(home.path), "created": created, "to_do": to_do})
    elif created:
        say("\n".join(f"Created {path}" for path in created))
        say("\nNothing is admitted yet. Next:")
        check = ["`mandated doctor` says what is still missing."] if github or agent else []
        for number, step in enumerate([*to_do, *check, "`mandated policy apply`, then `mandated serve`."], 1):
            say(f"  {number}. {step}")
    else:
        say(f"{home.path} is a home already. Nothing was changed.")
