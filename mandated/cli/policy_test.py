"""`policy test`."""

# The command's name makes the linter take it for a test.
# ruff: noqa: PT028

import os
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing, closing
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter, validators
from msgspec.structs import asdict

from eventlog.policy import Policy
from mandated.assessment.cases import Case, CaseOutcome
from mandated.assessment.prompts import Prompts
from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import (
    UsageError,
    complain,
    print_json_lines,
    print_result,
    progress_bar,
    say,
    show,
    show_fields,
    styled,
    warn,
)
from mandated.commands import cases as case_sources
from mandated.commands.case_runner import CaseRunner, HomeFacts
from mandated.engine.state import Refused
from mandated.home.drafts import parse_draft, read_draft
from mandated.home.installation import Installation
from mandated.home.toml_files import read_text
from mandated.queries.printable import counted, one_line


def test(
    file: Annotated[Path | None, Parameter(help="A TOML file of cases.")] = None,
    /,
    *,
    policy: Annotated[Path | None, Parameter(help="The draft. Default: the home's policy.toml.")] = None,
    from_labels: Annotated[bool, Parameter(help="Take the labelled Decisions in the log as cases.")] = False,
    starter: Annotated[bool, Parameter(help="Run the model-labelled starter cases, under their own policy.")] = False,
    copy_starter: Annotated[Path | None, Parameter(help="Write the starter cases and policy to this folder.")] = None,
    min_pass: Annotated[
        float | None,
        Parameter(
            help="The percentage that must pass. Default: 100, or 0 with --from-labels.",
            validator=validators.Number(gte=0, lte=100),
        ),
    ] = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    """Run example messages against a draft, with the configured model or else the built-in router.

    Nothing is written to the log. The exit status is 1 if too few pass, or if any could not be judged.
    """
    if sum(map(bool, (file, from_labels, starter, copy_starter))) != 1:
        raise UsageError("give one of: a file of cases, --from-labels, --starter, --copy-starter FOLDER")
    if copy_starter:
        cases_file, policy_file = case_sources.copy_starter(copy_starter)
        print_result(
            {"cases": str(cases_file), "policy": str(policy_file)},
            as_json,
            f"Written. Run them with `mandated policy test {cases_file} --policy {policy_file}`.",
        )
        return 0
    if starter and not policy:
        draft = parse_draft(case_sources.starter("policy.toml"), home.config, "the starter policy")
    else:
        draft = read_draft(policy or home.policy_file, home.config)
    if from_labels:
        cases = _labelled(home)
    else:
        text = read_text(file) if file else case_sources.starter("cases.toml")
        cases = case_sources.parse_cases(text, draft, str(file or "the starter cases"))
    outcomes = anyio.run(_run_cases, home, draft, cases)
    if as_json:
        print_json_lines(
            {"case": name, "passed": outcome.meets(cases[name]), "expect": cases[name].expect} | asdict(outcome)
            for name, outcome in outcomes.items()
        )
    else:
        _show(cases, outcomes, home.config.model.name if home.config.model else None)
    return _status(cases, outcomes, (0 if from_labels else 100) if min_pass is None else min_pass)


def _labelled(home: Home) -> dict[str, Case]:
    with home.snapshot() as state:
        cases, left_out = case_sources.labelled_cases(state)
    if left_out:
        why = "redacted, withdrawn, not judged, a stop, or about an existing Ticket"
        warn(f"Left out: {counted(left_out, 'labelled message')} ({why}).")
    if not cases:
        raise Refused("there is no labelled message to test on; rate Decisions with `mandated label`")
    return cases


async def _run_cases(home: Home, draft: Policy, cases: dict[str, Case]) -> dict[str, CaseOutcome]:
    installation, prompts = Installation(home, os.environ), Prompts({})
    teams: dict[tuple[str, str], Collection[str]] = {}
    if home.database_file is None or home.database_file.exists():
        with home.snapshot() as state:
            prompts = Prompts(state.saved_prompts())
            for source in state.global_state.sources_with_teams:
                known = state.teams[source].teams.items()
                teams |= {(source, name): team.members.values() for name, team in known if not team.expired}
    facts = HomeFacts({source: installation.workplace(source) for source in draft.sources}, teams)
    async with aclosing(installation):
        with (
            closing(CaseRunner(draft, prompts, installation.router, facts)) as runner,
            progress_bar("Judging") as advance,
        ):
            return await runner.outcomes(cases, lambda done: advance(done, len(cases)))


def _show(cases: dict[str, Case], outcomes: dict[str, CaseOutcome], model: str | None) -> None:
    failed = {name: outcome for name, outcome in outcomes.items() if not outcome.meets(cases[name])}
    for name, outcome in failed.items():
        _show_failure(name, cases[name], outcome)
    summary = f"{len(cases) - len(failed):,} of {counted(len(cases), 'case')} passed"
    show(styled(f"{summary}, with {model or 'the built-in router'}.", "bold red" if failed else "bold green"))
    accepts = Counter((cases[name].expect == "accept", each.outcome == "accept") for name, each in outcomes.items())
    say(
        f"Accepted rightly: {accepts[True, True]:,}. Accepted wrongly: {accepts[False, True]:,}. "
        f"Missed: {accepts[True, False]:,}."
    )
    if model:
        requests, tokens = (sum(getattr(each, cost) for each in outcomes.values()) for cost in ("requests", "tokens"))
        say(f"That took {counted(requests, 'request')} and {counted(tokens, 'token')}.")


def _show_failure(name: str, case: Case, outcome: CaseOutcome) -> None:
    def described(word: str, reason: str | None, rules: tuple[str, ...] | None) -> str:
        return " / ".join(filter(None, (word, reason))) + (f", matching {', '.join(rules)}" if rules else "")

    route = outcome.route
    verdicts = route.assessment.rules if route and route.assessment else ()
    show(styled(f"✗ {one_line(name)}", "bold"))
    show_fields(
        [
            ("  message", one_line(case.text)),
            ("  expected", described(case.expect, case.reason, case.rules)),
            ("  got", described(outcome.outcome, outcome.reason, outcome.rules)),
            ("  problem", outcome.problem),
            *((f"  {one_line(each.rule)}", f"{'yes' if each.matched else 'no'}: {each.why}") for each in verdicts),
            ("  note", one_line(route.note) if route and route.note else None),
        ]
    )
    say()


def _status(cases: dict[str, Case], outcomes: dict[str, CaseOutcome], min_pass: float) -> int:
    passed = sum(outcome.meets(cases[name]) for name, outcome in outcomes.items())
    if unjudged := [outcome for outcome in outcomes.values() if outcome.outcome == "unavailable"]:
        needs_model = "; a rule without keywords or labels needs a [model]" if unjudged[0].reason == "no_model" else ""
        complain(f"{counted(len(unjudged), 'case')} could not be judged{needs_model}")
    elif 100 * passed < min_pass * len(cases):
        complain(f"{counted(len(cases) - passed, 'case')} failed")
    else:
        return 0
    return 1
