"""What the product is given, and how one run of it is timed."""

import hmac
import json
import os
import subprocess
from time import perf_counter
from typing import NamedTuple

from tests.support.home import message

POLICY = """
rules.slow = { text = "Something is slow.", keywords = ["slow", "timeout"] }
sources.inbox = { allow = ["alice"], admission.messages.unlisted_unaddressed = "inferred" }
"""
SECRET = "the-benchmarks-webhook-secret"
GITHUB = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\nlisten = ["comments"]\n'
GITHUB += 'webhook_secret_env = "SECRET"\n'
EVENTS_PER_TRIGGER = 3.2
RARE_WORD = "zeppelin"
_FILLER = "When the basket holds many items the totals on the checkout page look a little different from before. " * 2


def line(number):
    """About 300 bytes. Of five, one is accepted, one would have been, and three meet the rule and do not match."""
    kind = number % 5
    sender = "alice" if kind == 0 else f"person-{number % 50}"
    text = ("@agent fix this. ", "It is slow. ", "", "", "")[kind] + _FILLER + (RARE_WORD if number == 35 else "")
    return message(number, number, sender, text)


def write_lines(path, lines):
    with path.open("w") as file:
        file.writelines(json.dumps(each) + "\n" for each in lines)
    return path


def webhook(number):
    """A signed comment of about 12 kB, the size of GitHub's own, as a whole HTTP request."""

    def padded(links, **fields):
        return fields | {f"link_{n}_url": f"https://api.example.org/repos/acme/shop/{n}{{/id}}" for n in range(links)}

    said = line(number)
    user = padded(14, login=said["sender"], id=7 if said["sender"] == "alice" else 100 + number % 50, type="User")
    url, at = f"https://example.org/acme/shop/issues/{number}", "2026-03-01T12:00:00Z"
    payload = {
        "action": "created",
        "issue": padded(30, id=number, number=number, title="Totals", body=_FILLER, user=user, html_url=url),
        "comment": padded(
            5, id=number, body=said["text"], user=user, html_url=f"{url}#c", created_at=at, updated_at=at
        ),
        "repository": padded(70, id=1, full_name="acme/shop", default_branch="main", owner=user),
        "sender": user,
    }
    body = json.dumps(payload).encode()
    head = (
        "POST /hooks/gh HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        f"x-github-event: issue_comment\r\nx-github-delivery: {number}\r\ncontent-length: {len(body)}\r\n"
        f"x-hub-signature-256: sha256={hmac.new(SECRET.encode(), body, 'sha256').hexdigest()}\r\n\r\n"
    )
    return head.encode() + body


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def timed(mandated, *arguments):
    """A command as a process of its own, from its start to its exit."""
    start = perf_counter()
    process = mandated.spawn(*arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, arguments
    return Cost(perf_counter() - start, usage.ru_maxrss / 1024)
