"""How long a request on a local Gitea waits for its acknowledgement, against the time that Gitea itself takes."""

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
        shop, alice = gitea.create_repository(), gitea.user("alice")
        config = _CONFIG.format(url=api.origin, repository=shop.full_name)
        home = new_home(config, env={"TOKEN": gitea.user("agent").token, "SECRET": SECRET})
        home.apply('sources.forge.allow = ["alice"]')
        numbers = [alice.post(f"{shop.path}/issues", title="Typo")["number"] for _ in range(_REQUESTS)]
        with home.serving() as served, Relay(served.url, note_hook) as service:
            shop.add_webhook(f"{service.origin}/hooks/forge", SECRET, EVENTS)
            for number in numbers:
                asked = perf_counter()
                alice.post(f"{shop.path}/issues/{number}/comments", body="@agent fix this")
                hook, write = hooks.get(timeout=30), writes.get(timeout=30)
                assert write.path.endswith(f"/{number}/comments")
                times.append((hook.began - asked, write.began - hook.began, write.ended - write.began))
                sleep(0.5)  # Asking would take a core from the agent's start.
                eventually(lambda number=number: home.phase(f"T-{number}") == "idle")
    delivery, ours, posting = (median(each) * 1000 for each in zip(*times, strict=True))
    yield (
        "a request on Gitea to its acknowledgement: the comment and its webhook, the service, the reply",
        f"{delivery:.0f} + {ours:.0f} + {posting:.0f} ms",
        f"{(delivery + ours + posting) / (delivery + posting):.2f} x Gitea's part",
    )
    yield "the same, from the webhook on", f"{ours + posting:.0f} ms", f"{(ours + posting) / posting:.2f} x the reply"
