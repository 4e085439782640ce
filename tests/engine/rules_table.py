"""Everything that one version of the rules of authority answers, over all kinds of sender and policy, as one digest."""

from hashlib import sha256
from itertools import product
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from eventlog.events import GateInputs, Mandate
from eventlog.policy import Admission, Policy, Rule, SourcePolicy
from projections.records import GlobalState, Thread, Trigger

FLAGS = ("listed", "addressed", "stop", "has_tickets", "newest_stopped", "backfilled")
RULE = Rule(text="Something is slow.")
POLICIES = [
    Policy(
        mode=mode,
        rules={"slow": rule},
        sources={
            "gh": SourcePolicy(
                allow=allow,
                bots=allow,
                unlisted_followup=followup,
                admission={
                    "issues": Admission(
                        listed_unaddressed=others, unlisted_addressed=addressed, unlisted_unaddressed=others
                    )
                },
            )
        },
    )
    for mode, rule, allow, followup, addressed, others in product(
        ("off", "observe", "auto"),
        (RULE, replace(RULE, trial=True), replace(RULE, enabled=False)),
        ((), ("alice",)),
        ("inferred", "ignore"),
        ("explicit", "inferred", "ignore"),
        ("inferred", "ignore"),
    )
]


def digest_of_answers(rules):
    answers, mandates = [], {}
    for kind, *values in product(("person", "bot", "ci"), *[(False, True)] * len(FLAGS)):
        inputs = GateInputs(source="gh", scope="issues", sender_kind=kind, **dict(zip(FLAGS, values, strict=True)))
        for policy in POLICIES:
            result = rules.gate(inputs, policy)
            acting = rules.acting_rules(inputs, policy, ("slow",))
            answers.append((result, acting, rules.only_observed(inputs, result, policy, ("slow",))))
            if result.strength:
                mandates[kind, inputs.listed, result] = None
    for (kind, listed, result), policy in product(mandates, POLICIES):
        request = Trigger(
            position=1,
            key="gh:1",
            thread="gh:1",
            scope="issues",
            sender_kind=kind,
            text=0,
            sent_at="",
            sender="alice",
            public=True,
        )
        mandate = Mandate(
            policy="",
            decision="D-1",
            trigger="gh:1",
            strength=result.strength,
            via=result.via,
            rules=("slow",) if result.strength == "inferred" else (),
            source="gh",
            scope="issues",
            row=result.row,
            sender_kind=kind,
            listed=listed,
        )
        state = SimpleNamespace(
            triggers={"gh:1": request}, bindings={}, global_state=GlobalState(), thread=lambda key: Thread(key=key)
        )
        answers.append(rules.revalidation_failure(state, mandate, policy, True))
    return sha256(msgspec.json.encode(answers)).hexdigest()
