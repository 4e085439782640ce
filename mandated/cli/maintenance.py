"""The operator's tools. None of them causes an effect."""

from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import counted, print_json, progress_bar, say
from mandated.runtime import control, requests


def rebuild(*, as_json: AsJson = False, home: Home) -> None:
    with progress_bar("Rebuilding") as advance:
        result = control.send(home, requests.Rebuild(), advance)
    if as_json:
        print_json(result)
    else:
        say(f"Rebuilt the projections from {counted(result['events'], 'event')}.")
