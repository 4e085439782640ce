"""`serve`."""

import os
from typing import Annotated

import anyio
from cyclopts import Parameter

from mandated.cli.options import Home
from mandated.cli.service_logging import start_logging
from mandated.home.installation import Installation
from mandated.web import server


def serve(
    *, as_json: Annotated[bool, Parameter(name="--json", help="Log JSON Lines to standard error.")] = False, home: Home
) -> None:
    start_logging(chatty=True, as_json=as_json)
    anyio.run(server.serve, Installation(home, os.environ))
