"""Making a home. Nothing that is there already is overwritten."""

from pathlib import Path

import migrations
from eventlog.database import connect
from mandated.runtime.control import locked
from mandated.runtime.home import Home
from projections.rebuild import Rebuild


def found(home: Home, config: str, policy: str) -> list[Path]:
    """Returns what it created."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.path.chmod(0o700)
    created = []
    for path, text in ((home.config_file, config), (home.policy_file, policy)):
        if not path.exists():
            path.write_text(text, "utf-8")
            created.append(path)
    home.database_file.parent.mkdir(parents=True, exist_ok=True)
    if not home.database_file.exists():
        home.database_file.touch(mode=0o600)
    engine = connect(home.database, writer=True)
    try:
        with engine.connect() as connection:
            if migrations.current_revision(connection):
                return created
        with locked(home), engine.begin() as connection:
            migrations.upgrade(connection)
            Rebuild(connection).step()
    finally:
        engine.dispose()
    return [*created, home.database_file]
