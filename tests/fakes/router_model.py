"""A chat completions endpoint on loopback that answers as a test tells it to."""

import json
import threading
from dataclasses import dataclass, field

from tests.fakes.http import FakeHandler, FakeServer

TOKENS = 120


@dataclass
class Response:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def says(content, *, finish_reason="stop", refusal=None, prompt_tokens=TOKENS - 20):
    """A completion with this content, which is encoded unless it is text or None."""
    if not isinstance(content, str | None):
        content = json.dumps(content)
    message = {"role": "assistant", "content": content, "refusal": refusal}
    completion = {
        "object": "chat.completion",
        "choices": [{"index": 0, "finish_reason": finish_reason, "message": message}],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20},
    }
    return Response(body=json.dumps(completion).encode())


def routes(*each):
    return says({"routes": each})


def every(action, **fields):
    """Answers any request with this route for each of its candidates."""
    return lambda request: routes(*({"trigger": key, "action": action, **fields} for key in request.triggers))


def passing(rule, *evidence, unmatched=()):
    verdicts = [{"rule": name, "matched": name == rule, "why": f"Judged {name}."} for name in (rule, *unmatched)]
    return {"rules": verdicts, "direction_settled": True, "evidence": evidence}


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def system(self):
        return self.body["messages"][0]["content"]

    @property
    def cards(self):
        return self.body["messages"][1]["content"]

    def lines(self, kind):
        return lines_of(self.cards, kind)

    @property
    def triggers(self):
        return [candidate["trigger"] for candidate in self.lines("candidate")]


def lines_of(cards, kind):
    return [json.loads(line.removeprefix(kind)) for line in cards.splitlines() if line.startswith(kind + " ")]


class RouterModel(FakeServer):
    """Gives the answers in `script` in turn, then repeats the last. Each is a Response or a function of a Request."""

    def __init__(self, *script):
        super().__init__(_Handler)
        self.script = list(script) or [every("ignore")]
        self.requests = []
        self.thinking = threading.Event()
        self.released = threading.Event()
        self.taking_turns = threading.Lock()

    @property
    def url(self):
        return f"{self.origin}/v1"

    def table(self, extra=""):
        """The `[model]` table of a configuration that uses this endpoint."""
        return f'[model]\nbase_url = "{self.url}"\nname = "scripted"\n{extra}\n'

    def held(self, answer):
        """Sets `thinking`, and gives this answer only once `released` is set."""

        def respond(request):
            self.thinking.set()
            self.released.wait()
            return answer(request) if callable(answer) else answer

        return respond

    def close(self):
        self.released.set()
        super().close()


class _Handler(FakeHandler):
    def respond(self):
        request = Request(self.path, dict(self.headers), json.loads(self.read_body()))
        with self.server.taking_turns:
            self.server.requests.append(request)
            script = self.server.script
            answer = script.pop(0) if len(script) > 1 else script[0]
        response = answer(request) if callable(answer) else answer
        self.send(response.status, response.body, {"Content-Type": "application/json", **response.headers})
