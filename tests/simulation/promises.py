"""The rules that a run must keep, and the cases that the runs must reach for that to mean something."""

GATE = "the Gate follows its model"
MANDATE = "no work without a valid Mandate"
NOT_LOST = "no acknowledged Trigger is lost or left undecided"
IN_ORDER = "each Trigger is decided once, in order"
ONCE = "each reply is sent once, in order"
REBUILT = "live state equals rebuilt state"
SIMULATED = "the policy in force flips nothing"
ONE_TURN = "a Ticket has one process at a time"
SOUND = "the program never fails"

STOP = "nothing after a stop"
BEFORE_STOP = "nothing written before a stop starts work"
REEVALUATED = "reevaluation restarts nothing that was stopped or done"

STRANGERS = "strangers' words reach an Executor only where follow-ups are open"
NO_TRACE = "deleting what strangers did in public changes nothing"
BUDGET = "only a listed person or a retry renews a budget"
FLOOD = "a flood neither delays a listed person nor uses up their model calls"

SERVED_ONCE = "no request is served twice"
ANSWERED_ONCE = "no answer is sent twice"
STAYS_STOPPED = "stopped work stays stopped"
TIME = "event times never go backwards"

APPROVED = "no commit to a guarded path is pushed without a valid approval"

TEAMS = "a forge team admits those whom the forge last named, for a day at most"
RENAMED = "a renamed repository is noticed"
SPENDING = "a Ticket is held exactly while a spending limit of its own is used up"
SECOND_PERSON = "only a revocation changes the policy without a second person"
VERIFIED = "`verify --decisions` accepts the log"

CASES = (
    "a message arrives after the stop that covers it",
    "such a message arrives while a newer Ticket is on its Thread",
    "such a message arrives where it could resume a Ticket",
    "a stop waits while its Ticket is about to publish",
    "the model reads a stop while work waits to be published",
    "a stop is decided during a pause",
    "a stopped request is put up for reevaluation",
    "a bulk reevaluation meets a Thread that has had a Ticket since",
    "a message is reevaluated",
    "a stranger writes on a live Ticket's public Thread",
    "a stranger's public follow-up is let in by the policy",
    "an unlisted person writes to a Ticket that is over budget",
    "a listed person renews a budget",
    "a retry renews a budget",
    "a request overtakes strangers",
    "a stranger gets daily_limit",
    "a listed person is judged after strangers got daily_limit",
    "an answer is repeated after a turn was cut off",
    "a message is held after a restore with a lost log",
    "a served request arrives again after a restore",
    "a restore goes back to before a request was served",
    "a restore goes back to before a stop",
    "a restore goes back to before an answer",
    "the service restarts with the clock behind the log",
    "a restore is made with the clock behind the log",
    "an event is appended after the clock jumped ahead",
)

APPROVAL_CASES = (
    "an approved commit is pushed",
    "a later push leaves approved paths alone",
    "an approved commit is held again",
    "the policy changes while a commit is held",
    "someone approves work that they asked for or directed",
    "a commit is rejected",
    "held work is withdrawn",
)

COMPANY_CASES = (
    "a forge team admits a request",
    "a team in the policy admits a request",
    "a live Ticket's requester leaves a team",
    "someone who left a team is refused",
    "a rule does not apply in a place",
    "someone may not join work in another place",
    "an expired team's member is refused",
    "a repository is closed to a request",
    "`from` lets a request work in a repository",
    "a renamed repository is judged under its old name",
    "a renamed repository gets its new name's settings",
    "a spending limit holds a Ticket",
    "a repository's limit holds a chat's request",
    "a new month ends a hold",
    "a change ends a hold",
    "a second person approves a policy",
    "a revocation needs no second person",
    "a change closes a proposal",
)

STRANGERS_ACTS = (
    *("comments", "edits", "deletes", "closes", "says stop"),
    *("runs a bot", "floods", "repeats", "takes a name"),
)
TWIN_CASES = (
    *(f"a stranger {act} on a live Ticket's Thread" for act in STRANGERS_ACTS),
    "an Executor reads a Thread",
    "an Executor reads an opening post that was edited since",
    "a briefing has backstory",
    "a briefing leaves out history",
    "a budget is reached",
)
