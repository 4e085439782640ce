"""How long a request on a local Gitea waits for its acknowledgement, against the time that Gitea itself takes."""

import json
from queue import SimpleQueue
from statistics import median
from time import perf_counter, sleep

from tests.sources.gitea.rig import EVENTS, SECRET
from tests.support.gitea import GiteaServer
from tests.support.home import eventually
from tests.support.relay import Relay

_REQUESTS = 21
_CONFIG = """
[sources.forge]
kind = "gitea"
api_url = "{url}/api/v1"
bot = "agent"
repositories = ["{repository}"]
token_env = "TOKEN"
webhook_secret_env = "SECRET"
[executor]
kind = "command"
command = ["true"]
sandbox = "none"
"""


def measure(new_home):
    """Relays in front of Gitea and of the service time the webhook and the write. The agent starts meanwhile."""
    hooks, writes, times = SimpleQueue(), SimpleQueue(), []

    def note_write(exchange):
        if b"T-" in exchange.body and exchange.path.endswith("/comments"):
            writes.put(exchange)

    def note_hook(exchange):
        if b"@agent" in exchange.body:
            hooks.put(exchange)

    with GiteaServer() as gitea, Relay(gitea.url, note_write) as api:
        shop, alice, agent = gitea.create_repository(), gitea.user("alice"), gitea.user("agent")
        config = _CONFIG.format(url=api.origin, repository=shop.full_name)
        home = new_home(config, env={"TOKEN": agent.token, "SECRET": SECRET})
        home.apply('sources.forge.allow = ["alice"]')
        numbers = [alice.post(f"{shop.path}/issues", title="Typo")["number"] for _ in range(_REQUESTS)]
        with home.serving() as served, Relay(served.url, note_hook) as service:
            shop.add_webhook(f"{service.origin}/hooks/forge", SECRET, EVENTS)
            for number in numbers:
                asked = perf_counter()
                alice.post(f"{shop.path}/issues/{number}/comments", body="@agent fix this")
                hook, write = hooks.get(timeout=30), writes.get(timeout=30)
                assert write.path.endswith(f"/{number}/comments")
                sleep(0.5)  # Asking would take a core from the agent's start.
                eventually(lambda number=number: home.phase(f"T-{number}") == "idle")
                # The same write with nothing else going on, so that our own load does not count as Gitea's time.
                agent.call("POST", api.origin + write.path, json=json.loads(write.body))
                alone = writes.get(timeout=30)
                # Each side then has one relay in it, the one in front of Gitea.
                times.append((hook.sent_on - asked, write.ended - hook.sent_on, alone.ended - alone.began))
                sleep(0.3)
    delivery, ours, posting = (median(each) * 1000 for each in zip(*times, strict=True))
    for start, before in (("request", delivery), ("webhook", 0)):
        yield (
            f"on Gitea, from the {start} to the posted acknowledgement",
            f"{before + ours:.0f} ms, against {before + posting:.0f} ms for Gitea's calls alone",
            f"{(before + ours) / (before + posting):.2f} x",
        )
