"""A command Executor small enough to read. It knows one job: "set NAME to NUMBER" in settings.toml."""

import json
import re
import subprocess
import sys
from pathlib import Path


def call(tool: str, **arguments: object) -> None:
    print(json.dumps({"tool": tool, **arguments}), flush=True)


turn = json.load(sys.stdin)
follow_ups = [message for message in turn["inputs"] if message["owned"] and message["listed"]]
asked = [turn["request"], *follow_ups][-1]["text"]
wish = re.search(r"set (?:the )?(\w+) to (\d+)", asked, re.IGNORECASE)
settings = Path("settings.toml")
before = settings.read_text()
after = re.sub(rf"(?m)^{wish[1]} = .*$", f"{wish[1]} = {wish[2]}", before) if wish else before

if after == before:
    call("report", status="blocked", summary="I found nothing to change.", question="Which setting, and to what?")
else:
    title = f"Set {wish[1]} to {wish[2]}"
    settings.write_text(after)
    subprocess.run(["git", "diff", "--unified=0"], check=True)
    subprocess.run(["git", "commit", "--all", "--message", title], check=True)
    call("report", status="ready", summary=f"{wish[1]} is now {wish[2]}.", pull_request={"title": title})
