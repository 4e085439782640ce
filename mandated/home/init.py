"""Creating a home. Existing files are never overwritten."""

from importlib.resources import files
from pathlib import Path
from string import Template

import migrations
from eventlog.database import connected
from eventlog.policy import Policy
from eventlog.starter import Starter
from executors.kinds import AgentOptions
from mandated.home.config import Config
from mandated.home.folder import Home
from mandated.home.lock import locked
from mandated.home.toml_files import parse_toml
from projections.rebuild import Rebuild
from sources.kinds import SourceOptions


def first_files(source_options: SourceOptions, agent_options: AgentOptions) -> Starter:
    """The mandated.toml and policy.toml of a new home. Raises BadInput if the options would make them invalid."""
    source, agent = source_options.starter(), agent_options.starter()
    if agent is None:
        reminder = "Add an [executor] to mandated.toml. Without one, Tickets stay queued."
        agent = Starter(_template("no-executor"), to_do=[reminder] if source_options.chooses_source else [])
    config = Template(_template("mandated")).substitute(source=source.config, executor=agent.config)
    policy = _template("policy") + source.policy
    parse_toml(config, Config, "these options")
    parse_toml(policy, Policy, "these options")
    return Starter(config, policy, [*source.to_do, *agent.to_do])


def _template(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.toml").read_text("utf-8")


def create_home(home: Home, config: str, policy: str) -> list[str]:
    """Returns the files and the database that it created."""
    created = list(map(str, write_missing_files(home, config.encode(), policy.encode())))
    if file := home.database_file:
        create_privately(file)
    with connected(home.engine()) as connection:
        if migrations.current_revision(connection):
            return created
    with locked(home) as connection, connection.begin():
        migrations.upgrade(connection)
        Rebuild(connection).step()
    return [*created, str(file or f"the log in {home.database.set(query={})}")]


def write_missing_files(home: Home, config: bytes | None, policy: bytes | None) -> list[Path]:
    """Create the folder, mandated.toml and policy.toml where they are missing. Returns the files written."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.path.chmod(0o700)
    written = []
    for path, content in ((home.config_file, config), (home.policy_file, policy)):
        if content is not None and not path.exists():
            path.write_bytes(content)
            written.append(path)
    return written


def create_privately(database_file: Path) -> None:
    """Create the file with mode 0600. SQLite would make it readable by everyone."""
    database_file.parent.mkdir(parents=True, exist_ok=True)
    if not database_file.exists():
        database_file.touch(mode=0o600)
