"""`why SUBJECT`."""

from typing import Annotated

from cyclopts import Parameter

from mandated.audit.why import answer
from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import print_json

Subject = Annotated[str, Parameter(help="T-1, D-1, the key of a Trigger or Thread, a URL, or a commit id.")]
Full = Annotated[bool, Parameter(help="Show long quotes and long stories in full.")]


def why(subject: Subject, /, *, full: Full = False, as_json: AsJson = False, home: Home) -> None:
    with home.snapshot() as state:
        told = answer.why(state, subject)
    if as_json:
        print_json(told)
        return
    from mandated.cli.story import show_story

    show_story(told, full=full)
