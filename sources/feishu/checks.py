"""The checks for `doctor`. They send no message, and open no connection that could take events from the service."""

from collections.abc import Mapping

import msgspec

from eventlog.findings import Finding
from sources.configuration import secret_in
from sources.feishu.api import Api, ApiResponse
from sources.feishu.config import FeishuConfig
from sources.feishu.connection import Endpoint
from sources.feishu.history import History
from sources.port import Later, SourceError


class _GroupChat(msgspec.Struct):
    chat_id: str
    name: str | None = None


class _Groups(msgspec.Struct):
    items: list[_GroupChat] | None = None
    has_more: bool = False


async def findings(subject: str, settings: FeishuConfig, environ: Mapping[str, str], api: Api | None) -> list[Finding]:
    variables = [settings.app_secret_env]
    if settings.events == "callback":
        variables += [settings.verification_token_env, settings.encrypt_key_env]
    found = [
        Finding("problem", subject, f"The environment variable {variable} is empty or not set. Set it.")
        for variable in variables
        if variable and not secret_in(environ, variable)
    ]
    if settings.app_secret_env is None:
        found.append(Finding("warning", subject, "Without `app_secret_env` no history is read and replies wait."))
    if settings.events == "callback" and settings.encrypt_key_env is None:
        found.append(Finding("warning", subject, "Callbacks are not signed. Set an Encrypt Key and `encrypt_key_env`."))
    if api is not None:
        try:
            found.append(await _identity(subject, settings, api))
            found += [await _group(subject, chat, api) for chat in settings.chats]
            found.append(await _other_groups(subject, settings, api))
            if settings.events == "websocket":
                await api.endpoint(ApiResponse[Endpoint])
                found.append(Finding("ok", subject, "Feishu offers a long connection."))
        except SourceError as error:
            found.append(Finding("problem", subject, str(error)))
        except Later:
            found.append(Finding("warning", subject, "Feishu's rate limit cut the check short. Run it again."))
    return found


async def _identity(subject: str, settings: FeishuConfig, api: Api) -> Finding:
    bot = await api.bot()
    if settings.bot in (None, bot.open_id):
        return Finding("ok", subject, f"Signed in as {bot.app_name} ({bot.open_id}).")
    return Finding("problem", subject, f"`bot` is {settings.bot}, but the bot's open_id is {bot.open_id}. Correct it.")


async def _group(subject: str, chat: str, api: Api) -> Finding:
    try:
        await History(api).latest(chat, 1)
    except SourceError as error:
        return Finding("problem", subject, f"The history of {chat} cannot be read. {error}")
    return Finding("ok", subject, f"The history of {chat} can be read.")


async def _other_groups(subject: str, settings: FeishuConfig, api: Api) -> Finding:
    try:
        groups = (await api.get("/im/v1/chats", ApiResponse[_Groups], {"page_size": "100"})).data
    except SourceError:
        advice = "To have the bot's groups and their ids listed here, grant im:chat:readonly."
        return Finding("ok" if settings.chats else "warning", subject, advice)
    others = [f"{each.chat_id} ({each.name})" for each in groups.items or () if each.chat_id not in settings.chats]
    if not others:
        return Finding("ok", subject, "The bot is in no group that `chats` leaves out.")
    listed = ", ".join(others) + (" and more" if groups.has_more else "")
    return Finding(
        "warning", subject, f"The bot is in groups that it does not listen to: {listed}. Add them to `chats`."
    )
