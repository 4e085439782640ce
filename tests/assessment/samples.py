from eventlog.policy import Policy, Rule
from mandated.assessment.routes import Card, CardCandidate, CardMessage, TicketSummary

POLICY = Policy(mode="auto", rules={"slow": Rule(text="Something is slow.")})


def message(number, text="Please add a timeout."):
    return CardMessage(
        trigger=f"inbox:{number}",
        sender="alice",
        sender_kind="person",
        listed=True,
        addressed=None,
        at="2026-01-01T00:00:00Z",
        text=text,
    )


def ticket(request, report=None):
    return TicketSummary(
        ticket="T-1",
        phase="working",
        threads=("inbox:0",),
        pull_request=None,
        request=request,
        request_url=None,
        latest_report=report,
    )


def card(*messages, strength="explicit", history=(), omitted=0, tickets=()):
    return Card(
        thread=f"{messages[0].trigger}/thread",
        strength=strength,
        candidates=tuple(CardCandidate(message=each) for each in messages),
        history=tuple(history),
        history_omitted=omitted,
        tickets=tuple(tickets),
    )
