"""`init`."""

from typing import Annotated, Final

from cyclopts import Parameter

from executors.kinds import AgentOptions
from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import UsageError, print_json, say, warn
from mandated.home.init import create_home, first_files
from sources.kinds import SourceOptions

_NO_SOURCE: Final = SourceOptions()
_NO_AGENT: Final = AgentOptions()


def init(
    *,
    source: Annotated[SourceOptions, Parameter(name="*")] = _NO_SOURCE,
    agent: Annotated[AgentOptions, Parameter(name="*")] = _NO_AGENT,
    as_json: AsJson = False,
    home: Home,
) -> None:
    if error := source.usage_error() or agent.usage_error():
        raise UsageError(error)
    files = first_files(source, agent)
    created = create_home(home, files.config, files.policy)
    kept = [path for path in (home.config_file, home.policy_file) if str(path) not in created]
    to_do = [] if home.config_file in kept else files.to_do
    for path in kept if (source, agent) != (_NO_SOURCE, _NO_AGENT) else ():
        warn(f"warning: {path} already exists, so the options changed nothing in it")
    if as_json:
        print_json({"home": str(home.path), "created": created, "to_do": to_do})
    elif created:
        say("\n".join(f"Created {path}" for path in created))
        say("\nNo message can start work yet. Next:")
        check = ["Run `mandated doctor` to see what is still missing."] if source.chooses_source or agent.agent else []
        for number, step in enumerate([*to_do, *check, "Run `mandated policy apply`, then `mandated serve`."], 1):
            say(f"  {number}. {step}")
    else:
        say(f"{home.path} is already a home. Nothing was changed.")
