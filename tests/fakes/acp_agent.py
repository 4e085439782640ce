"""A small ACP agent for what a real one will not do on request. Its arguments name its abilities and faults."""

import json
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

traits = set(sys.argv[1:])
servers = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(session, text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": session, "update": update})


def ask(method, **params):
    send(id="question", method=method, params=params)
    return json.loads(input())


def use_tools(requests):
    """Sends each line to the MCP server, and keeps the answers."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    greeting = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    command = [servers[0]["command"], *servers[0]["args"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for line in (greeting, *requests):
            print(line, file=server.stdin, flush=True)
            Path("answer.json").write_text(server.stdout.readline())


def run_tool(session, id):
    """With the trait `really`, the command is run."""
    command = ["echo", f"The test of module {id} has passed."]
    start = {"sessionUpdate": "tool_call", "toolCallId": id, "title": "Run", "kind": "execute"}
    send(method="session/update", params={"sessionId": session, "update": start | {"rawInput": {"command": command}}})
    output = (
        subprocess.check_output(["bash", "-c", shlex.join(command)], text=True) if "really" in traits else command[1]
    )
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    end = {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed", "content": content}
    send(method="session/update", params={"sessionId": session, "update": end})


def prompt(params):
    session = params["sessionId"]
    Path("prompt.txt").write_text(params["prompt"][0]["text"])
    Path("images.json").write_text(json.dumps([each["data"] for each in params["prompt"] if each["type"] == "image"]))
    if Path("crash").exists():
        sys.exit(1)
    if Path("calls").exists():
        use_tools(Path("calls").read_text().splitlines())
    if "hang" in traits:
        Path("cancel.json").write_text("".join(sys.stdin))
    if "ask" in traits:
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_once")]
        answers = [
            ask("session/request_permission", sessionId=session, toolCall={"toolCallId": "1"}, options=options),
            ask("fs/read_text_file", sessionId=session, path=str(Path("prompt.txt").absolute())),
        ]
        Path("answers.json").write_text(json.dumps(answers))
    for update in map(json.loads, Path("updates").read_text().splitlines() if Path("updates").exists() else ()):
        send(method="session/update", params={"sessionId": session, "update": update})
    for number in range(next((int(trait) for trait in traits if trait.isdigit()), 0)):
        run_tool(session, str(number))
    for letter in Path("speech").read_text() if Path("speech").exists() else "":
        say(session, letter)
    usage = {"totalTokens": 1000, "cachedReadTokens": 600}
    return {"stopReason": "max_tokens" if "long-winded" in traits else "end_turn", "usage": usage}


def answer(method, params):
    servers.extend(params.get("mcpServers", ()))
    if method == "initialize":
        sessions = {"resume": {}} if "resume" in traits else {}
        abilities = {"loadSession": "load" in traits, "sessionCapabilities": sessions}
        abilities["promptCapabilities"] = {"image": "images" in traits}
        return {"protocolVersion": 1, "agentCapabilities": abilities, "agentInfo": {"name": "fake", "version": "1.2"}}
    if method == "session/new":
        (Path.home() / (session := uuid.uuid4().hex)).touch()
        model = {
            "id": "m",
            "name": "Model",
            "category": "model",
            "type": "select",
            "currentValue": "big-1",
            "options": [],
        }
        return {"sessionId": session, "configOptions": [model]}
    if method == "session/prompt":
        return prompt(params)
    if (Path.home() / params["sessionId"]).read_text() == "corrupt":
        sys.exit(1)
    if method == "session/load":
        say(params["sessionId"], "something said long ago")
    return {}


print("a banner, which is no message", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    with Path("methods.txt").open("a") as methods:
        print(request["method"], file=methods)
    try:
        send(id=request["id"], result=answer(request["method"], request["params"]))
    except FileNotFoundError:
        send(id=request["id"], error={"code": -32002, "message": "Resource not found"})
