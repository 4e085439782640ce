"""A scripted model for a coding agent: OpenAI's streamed chat completions, on loopback."""

import json
import threading
from collections import deque

from tests.fakes.http import FakeHandler, FakeServer

TOKENS_PER_ANSWER = 120


def tool(name, /, **arguments):
    """A step that calls one of the agent's tools."""
    return {"name": name, "arguments": arguments}


def shell(command):
    return tool("bash", command=command, description="Run a command")


class AgentModel(FakeServer):
    """Each request that offers tools gets the next step: a `tool`, a text, an Event to wait for, or a function."""

    def __init__(self, key):
        super().__init__(_Handler)
        self.key = key
        self.base_url = f"{self.origin}/v1"
        self.steps = deque()
        self.requests = []
        self.answers = 0
        self.refusal = lambda request: None
        """May give a status and an error message."""

    def script(self, *steps):
        self.steps.extend(steps)

    def said_by(self, role):
        """The texts of one role in the latest conversation."""
        contents = (message["content"] for message in self.requests[-1]["messages"] if message["role"] == role)
        return [
            each if isinstance(each, str) else "".join(part.get("text", "") for part in each or ()) for each in contents
        ]


class _Handler(FakeHandler):
    def respond(self):
        request = json.loads(self.read_body())
        if self.path != "/v1/chat/completions" or self.headers["authorization"] != f"Bearer {self.server.key}":
            self.send_error(401)
            return
        if refusal := self.server.refusal(request):
            self.send(
                refusal[0],
                json.dumps({"error": {"message": refusal[1]}}).encode(),
                {"content-type": "application/json"},
            )
            return
        # A request without tools is the agent's own housekeeping, such as naming the session.
        step = "Done."
        if request.get("tools"):
            self.server.requests.append(request)
            step = self.server.steps.popleft() if self.server.steps else step
        step = step() if callable(step) else step
        if isinstance(step, threading.Event):
            step.wait(60)
            return
        self.server.answers += 1
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for chunk in self._chunks(step, request):
            head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": request["model"]}
            self.wfile.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def _chunks(self, step, request):
        if isinstance(step, str):
            delta, reason = {"content": step}, "stop"
        else:
            function = {"name": step["name"], "arguments": json.dumps(step["arguments"])}
            call = {"index": 0, "id": f"call_{self.server.answers}", "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        yield {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        if request.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": TOKENS_PER_ANSWER}
            yield {"choices": [], "usage": usage}
