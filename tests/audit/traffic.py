"""Policies and messages for the analyst's tests."""

from datetime import UTC, datetime, timedelta

from tests.fakes.router_model import passing, routes
from tests.support.home import INBOX, message

SLOW = '[rules.slow]\ntext = "A page is slow."\nkeywords = ["slow"]\n'
CRASH = '[rules.crash]\ntext = "Something crashes."\nkeywords = ["crash"]\n'
START = datetime(2026, 3, 1, tzinfo=UTC)


def policy(mode="observe", rules=SLOW, allow=("alice",), strangers="inferred"):
    names = ", ".join(f'"{name}"' for name in allow)
    return (
        f'mode = "{mode}"\n{rules}[sources.inbox]\nallow = [{names}]\nbots = ["renovate"]\n'
        f'[sources.inbox.admission.messages]\nunlisted_unaddressed = "{strangers}"\n'
    )


def on_day(day, id, text, sender="bob", thread=None, **more):
    """A message in a Thread of its own, unless one is named."""
    return message(id, thread or f"t{id}", sender, text, at=(START + timedelta(days=day)).isoformat(), **more)


def with_model(model, settings=""):
    return f'{INBOX}[model]\nbase_url = "{model.url}"\nname = "judge"\n{settings}\n'


def by_reading(*rules):
    """A model that accepts a mention, and a text that names one of these rules."""

    def route(candidate):
        named = [rule for rule in rules if rule in candidate["text"]]
        if named:
            others = [rule for rule in rules if rule != named[0]]
            return {"action": "accept", "assessment": passing(named[0], named[0], unmatched=others)}
        return {"action": "accept" if candidate["text"].startswith("@agent") else "ignore"}

    return lambda request: routes(*({"trigger": each["trigger"]} | route(each) for each in request.lines("candidate")))
