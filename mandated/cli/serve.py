"""`serve`."""

import os

import anyio

from mandated.cli.options import Home, JsonLogs
from mandated.cli.service_logging import start_logging
from mandated.home.installation import Installation
from mandated.web import server


def serve(*, as_json: JsonLogs = False, home: Home) -> None:
    start_logging(verbose=True, as_json=as_json)
    anyio.run(server.serve, Installation(home, os.environ))
