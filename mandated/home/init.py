"""Making a home. Nothing that is there already is overwritten."""

from pathlib import Path

import migrations
from mandated.home.folder import Home
from mandated.home.lock import locked
from projections.rebuild import Rebuild


def create_home(home: Home, config: str, policy: str) -> list[str]:
    """Returns what it created."""
    created = list(map(str, write_missing_files(home, config.encode(), policy.encode())))
    if file := home.database_file:
        create_privately(file)
    engine = home.engine()
    try:
        with engine.connect() as connection:
            if migrations.current_revision(connection):
                return created
    finally:
        engine.dispose()
    with locked(home) as connection, connection.begin():
        migrations.upgrade(connection)
        Rebuild(connection).step()
    return [*created, str(file or f"the log in {home.database.set(query={})}")]


def write_missing_files(home: Home, config: bytes | None, policy: bytes | None) -> list[Path]:
    """The folder, and those of its two files that it lacks. Returns the ones that it wrote."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.path.chmod(0o700)
    written = []
    for path, content in ((home.config_file, config), (home.policy_file, policy)):
        if content is not None and not path.exists():
            path.write_bytes(content)
            written.append(path)
    return written


def create_privately(database_file: Path) -> None:
    """SQLite would create it readable by all."""
    database_file.parent.mkdir(parents=True, exist_ok=True)
    if not database_file.exists():
        database_file.touch(mode=0o600)
