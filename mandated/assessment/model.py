"""The model router: shows cards to a model and returns its routes. It decides nothing."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

import anyio
import msgspec
from msgspec.structs import replace

from eventlog.findings import Finding
from eventlog.policy import Policy, policy_hash
from eventlog.untrusted import BadInput
from mandated.assessment.answers import ModelAnswer, answer_schema, read_answer
from mandated.assessment.cards import pack, render, too_long
from mandated.assessment.endpoint import ChatEndpoint, Completion, EndpointError, PromptCut
from mandated.assessment.prompts import SKILLS, Prompts
from mandated.assessment.routes import Card, CardCandidate, CardMessage, Routing
from mandated.assessment.settings import ModelSettings

MAX_STEPS: Final = 3

_CUT_OFF: Final = "the answer was cut off at the model's limit of length"
_TOO_LONG: Final = re.compile(r"context|too (long|large)|too many tokens|reduce the length", re.IGNORECASE)
_PROBE: Final = CardMessage(
    trigger="check:1",
    sender="operator",
    sender_kind="person",
    listed=True,
    addressed="direct",
    at="2000-01-01T00:00:00Z",
    text="Please fix the typo in the README.",
)


class ModelRouter:
    def __init__(self, settings: ModelSettings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._endpoint = ChatEndpoint(settings, environ)

    def pack(self, cards: Sequence[Card]) -> list[list[Card]]:
        """The same cards, grouped into calls. One that is too large goes alone, and `route` cuts it."""
        return pack(cards, self._settings.bytes_per_call, self._settings.candidates_per_call)

    async def route(self, cards: Sequence[Card], prompts: Prompts, policy: Policy, policy_hash: str) -> Routing:
        """One call, within the deadline. A bad or missing answer is a `failure` in the result, never an exception."""
        system = prompts.router(policy, policy_hash)
        return await _Conversation(self._endpoint, self._settings, cards, prompts, system).run()

    async def check(self) -> list[Finding]:
        """Make one real call with the built-in texts. Its card is of full size, to test the context."""
        policy, log = Policy(), "".join(f"Step {step} passed.\n" for step in range(self._settings.bytes_per_call // 16))
        card = Card(
            thread="check:1",
            strength="explicit",
            candidates=(CardCandidate(message=_PROBE),),
            history=(replace(_PROBE, trigger="check:0", addressed=None, text=log),),
            history_omitted=0,
            tickets=(),
        )
        prompts = Prompts({})
        system = prompts.router(policy, policy_hash(policy))
        call = _Conversation(self._endpoint, self._settings, [card], prompts, system)
        findings = [self._finding(await call.run(), call.error)]
        if self._endpoint.unencrypted:
            warning = "base_url is http://, so messages and the key cross the network in the clear. Use https://."
            findings.append(Finding("warning", "model", warning))
        return findings

    def secrets(self) -> Sequence[str]:
        return self._endpoint.secrets()

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _finding(self, routing: Routing, error: EndpointError | None) -> Finding:
        name, advice = self._settings.name, "Choose a model that obeys a JSON schema in response_format."
        if error:
            said = f": {error.said!r}" if error.said else ""
            return Finding("problem", "model", f"{name}: {error}{said}. {_advice_for(error, self._settings)}".strip())
        if routing.failure == "timeout":
            advice = "Under [model], raise timeout_seconds or lower bytes_per_call, or choose a faster model."
        elif routing.problem == _CUT_OFF:
            advice = "Raise max_tokens in options under [model], or give the model a larger context."
        if problem := routing.problem or routing.malformed.get(_PROBE.trigger):
            return Finding("problem", "model", f"{name}: {problem}. {advice}")
        if all(route.trigger != _PROBE.trigger for route in routing.routes):
            return Finding("warning", "model", f"{name}: the answer had no route for the test message. {advice}")
        return Finding("ok", "model", f"{name} answers in the form that is asked for")


class _BadAnswer(Exception):
    """The message quotes nothing from the model, since it is logged and shown to the model's next attempt."""


class _Conversation:
    """One conversation with the model, and what it has cost so far."""

    def __init__(
        self, endpoint: ChatEndpoint, settings: ModelSettings, cards: Sequence[Card], prompts: Prompts, system: str
    ) -> None:
        self._endpoint, self._settings, self._prompts = endpoint, settings, prompts
        self._shown = {card.thread: render(card, settings.bytes_per_call) for card in cards}
        self._too_long = frozenset(key for card in cards for key in too_long(card, settings.bytes_per_call))
        self._candidates = {candidate.message.trigger for card in cards for candidate in card.candidates}
        request = "\n\n".join([*self._shown.values(), "The cards end here. Give one route for each candidate."])
        self._messages = [{"role": "system", "content": system}, {"role": "user", "content": request}]
        self._loaded: list[str] = []
        self._requests = self._tokens = 0
        self.error: EndpointError | None = None

    async def run(self) -> Routing:
        seconds = self._settings.timeout_seconds
        try:
            with anyio.fail_after(seconds):
                answer = await self._converse()
        except TimeoutError:
            return replace(self._record(), failure="timeout", problem=f"the model gave no answer within {seconds:g} s")
        except EndpointError as error:
            self.error = error
            return replace(self._record(), failure="model_error", problem=str(error), retry_after=error.retry_after)
        except _BadAnswer as error:
            return replace(self._record(), failure="bad_assessment", problem=str(error))
        return replace(self._record(), routes=answer.routes, malformed=answer.malformed)

    async def _converse(self) -> ModelAnswer:
        while True:
            self._requests += 1
            completion = await self._endpoint.complete(self._messages, answer_schema())
            self._tokens += completion.tokens
            answer = self._read(completion)
            if not answer.load_skills:
                return answer
            if self._requests == MAX_STEPS:
                raise _BadAnswer(f"the model asked for skills {MAX_STEPS} times and gave no routes")
            self._load(answer.load_skills)

    def _read(self, completion: Completion) -> ModelAnswer:
        if completion.refused:
            raise _BadAnswer("the model refused to answer")
        if completion.cut_off:
            raise _BadAnswer(_CUT_OFF)
        if not completion.content.strip():
            raise _BadAnswer("the answer was empty")
        try:
            return read_answer(completion.content, self._candidates)
        except BadInput:
            raise _BadAnswer('the answer was not one JSON object with a list of "routes"') from None

    def _load(self, asked: list[str]) -> None:
        names = dict.fromkeys(name.removeprefix(SKILLS) for name in asked)
        skills = {name: text for name in names if name not in self._loaded and (text := self._prompts.skill(name))}
        self._loaded += skills
        texts = [f"## The team's skill `{name}`\n\n{text.strip()}" for name, text in skills.items()]
        if len(skills) < len(names):
            texts.append("Any other skill that you named does not exist, or you have read it already.")
        self._messages += [
            {"role": "assistant", "content": msgspec.json.encode({"routes": [], "load_skills": [*skills]}).decode()},
            {"role": "user", "content": "\n\n".join([*texts, "Now give one route for each candidate."])},
        ]

    def _record(self) -> Routing:
        return Routing(
            model=self._settings.name,
            prompts=self._prompts.router_revisions(self._loaded),
            shown=self._shown,
            too_long=self._too_long,
            requests=self._requests,
            tokens=self._tokens,
        )


def _advice_for(error: EndpointError, settings: ModelSettings) -> str:
    """Which setting to change. Empty if the error's own message says what to do."""
    if isinstance(error, PromptCut):
        return ""
    if error.status in (401, 403):
        return "Check api_key_env under [model], and the key that it names."
    if error.status == 429 and not _TOO_LONG.search(error.said):
        return "The key has reached a rate limit or has no credit left."
    if error.status in (400, 413, 422, 429, 500):
        if refused := [key for key in settings.options if re.search(rf"\b{re.escape(key)}\b", error.said)]:
            return f"Remove `{refused[0]}` from options under [model]."
        if re.search("response_format|json_schema|json schema", error.said, re.IGNORECASE):
            return 'Set options = { response_format = { type = "json_object" } } under [model].'
        if error.status == 413 or _TOO_LONG.search(error.said):
            return "Lower bytes_per_call under [model], or give the model a larger context."
    return "Check base_url, name, api_key_env and options under [model]."
