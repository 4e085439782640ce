"""`init`."""

from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import print_json, say
from mandated.runtime.founding import found, template


def init(*, as_json: AsJson = False, home: Home) -> None:
    created = found(home, template("mandated.toml"), template("policy.toml"))
    if as_json:
        print_json({"home": str(home.path), "created": list(map(str, created))})
    elif created:
        say("\n".join(f"Created {path}" for path in created))
        say(f"\nNothing is admitted yet. Put your name in {home.policy_file.name}, then run `mandated policy apply`.")
    else:
        say(f"{home.path} is a home already. Nothing was changed.")
