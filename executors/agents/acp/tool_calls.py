"""Follows the tool calls that an ACP agent announces. An update holds only the fields that have changed."""

import shlex
from typing import Any, Final

from msgspec.structs import replace

from eventlog.agent_actions import ToolCall
from executors.sandbox.transcript import Transcript

_KINDS: Final = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode")
# ACP leaves a tool's arguments to the agent. These are the usual names.
_COMMAND_KEYS: Final = ("command", "cmd", "url")
_FILE_KEYS: Final = ("filePath", "file_path", "path")
_MAX_REMEMBERED: Final = 1_000


class ToolCalls:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: dict[str, ToolCall] = {}

    def add(self, id: str, update: dict[str, Any], output: str) -> None:
        known = self._calls.pop(id, None)
        # Some agents use an id again.
        if known and known.result != "unfinished" and update["sessionUpdate"] == "tool_call":
            known = None
        call = known or ToolCall(number=self._transcript.next_call_number(), kind="other")
        given = update.get("rawInput")
        arguments = given if isinstance(given, dict) else {}
        kind, title, status = update.get("kind"), update.get("title"), update.get("status")
        call = replace(
            call,
            kind=kind if kind in _KINDS else call.kind,
            title=title if isinstance(title, str) else call.title,
            command=_command(arguments) or call.command,
            files=tuple(dict.fromkeys((*call.files, *_files(update, arguments)))),
        )
        if status in ("completed", "failed"):
            call = replace(call, result=status, output=output or None)
        self._calls[id] = self._transcript.tool_call(call, unless=known)
        if len(self._calls) > _MAX_REMEMBERED:
            del self._calls[next(iter(self._calls))]


def _command(arguments: dict[str, Any]) -> str | None:
    for key in _COMMAND_KEYS:
        if isinstance(value := arguments.get(key), str):
            return value
        if isinstance(value, list):
            return shlex.join(map(str, value))
    return None


def _files(update: dict[str, Any], arguments: dict[str, Any]) -> list[str]:
    lists = [value for key in ("locations", "content") if isinstance(value := update.get(key), list)]
    named = [each.get("path") for items in lists for each in items if isinstance(each, dict)]
    return [path for path in (*named, *map(arguments.get, _FILE_KEYS)) if isinstance(path, str)]
