"""Who is listed where. Each method named after a type of event sees it before the referee's books do."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.simulation import place_model
from tests.simulation.promises import RENAMED, SECOND_PERSON, TEAMS

# The next pass does it, but a few passes may meet a full disk.
SECONDS_TO_EXPIRE = 5


@dataclass
class Team:
    members: set = field(default_factory=set)
    expires_at: datetime | None = None
    overdue_since: float | None = None
    expired: bool = False


def written_in(thread):
    """The simulated Threads are called `SOURCE:PLACE#NUMBER`, or else have no place."""
    return thread.partition("#")[0].lower() if "#" in thread else thread.partition(":")[0]


def person_behind(actor):
    actor = actor.get("owner", actor)
    return actor.get("sudo_user", actor["actor"])


class PlaceRules:
    def __init__(self, referee):
        self.referee, self.witness = referee, referee.witness
        self.require, self.reached = referee.require, referee.reached
        self.teams, self.new_names, self.old_names = {}, {}, {}
        self._left, self.under_old_names = set(), set()
        """Each team with an account that has left it, and the Decisions that were made while a rename waited."""
        self._names, self._proposals = {}, {}
        """The name under which the log first had each repository, and who made each open proposal."""

    # Places.

    def place_of(self, trigger):
        thread = trigger.said.thread
        return (not trigger.backfilled and self.referee.threads[thread].place) or written_in(thread)

    def policy_name(self, place):
        return self.old_names.get(place, place)

    def policy_at(self, trigger):
        return place_model.flat(self.referee.policy, self.policy_name(self.place_of(trigger)))

    def workplace(self, request):
        named = self.witness.workplaces.get(request.source)
        return self.new_names.get(named, named) if named else self.place_of(request)

    def may_work(self, trigger, request):
        """Whether the Trigger's place may work where the request does."""
        places = self.place_of(trigger), self.workplace(request)
        return place_model.may_work_in(self.referee.policy, *map(self.policy_name, places))

    def could_have_started(self, trigger, request):
        """Beyond being listed where it was written."""
        referee, work = self.referee, self.policy_name(self.workplace(request))
        if not work.startswith(trigger.source):
            return self.may_work(trigger, request)
        origins = place_model.table_at(referee.policy, work).get("from", ())
        invited = any(place_model.fits(each, self.policy_name(self.place_of(trigger))) for each in origins)
        return invited or referee.listed(trigger, place_model.flat(referee.policy, work))

    def teams_of(self, source, account, *, expired_too=False):
        return {
            name
            for (of, name), team in self.teams.items()
            if of == source and account in team.members and (expired_too or not team.expired)
        }

    def trigger_received(self, position, data):
        said = self.referee.new_trigger(position, data["trigger"])
        if said.said.place_id and not said.backfilled and not self.referee.threads[data["thread"]].place:
            place = written_in(data["thread"])
            first = self._names.setdefault(said.said.place_id, place)
            missed = first != place and not {first, place} & self.new_names.keys()
            self.require(not missed, RENAMED, f"{first} and {place} pass for two repositories")

    def place_renamed(self, position, data):
        old, new = data["place"].lower(), data["to"].lower()
        self.require(self.witness.renames.get(old) == new, RENAMED, f"{data} never happened")
        self.new_names[old], self.old_names[new] = new, old

    def decision_made(self, position, data):
        referee, trigger = self.referee, self.referee.triggers[data["trigger"]]
        place, there = self.place_of(trigger), self.policy_at(trigger).get("sources", {}).get(trigger.source, {})
        if unread := [
            each for each in there.get("allow", ()) if each[0] == "@" and (trigger.source, each) not in self.teams
        ]:
            # Stops never wait, and neither does what a stop withdraws or a restore holds.
            judged = not (trigger.stop or data.get("reason") in ("withdrawn", "restored") or self.witness.logs_lost)
            self.require(not judged, TEAMS, f"{trigger.said.key} was judged before {unread} was read")
        lapsed = self.teams_of(trigger.source, trigger.said.sender_id, expired_too=True) & set(there.get("allow", ()))
        if {place, self.workplace(trigger)} & self.old_names.keys():
            self.under_old_names.add(data["decision"])
        self.reached("an expired team's member is refused", lapsed and not referee.listed(trigger))
        refused = trigger.said.addressed and not referee.listed(trigger)
        left = any((each, trigger.said.sender_id) in self._left for each in there.get("allow", ()))
        self.reached("someone who left a team is refused", refused and left)
        skipped = referee.policy.get("rules", {}).keys() - self.policy_at(trigger).get("rules", {}).keys()
        inferred = data["gate"].get("strength") == "inferred" and self.policy_at(trigger)["mode"] == "auto"
        self.reached(
            "a rule does not apply in a place", inferred and any(each in trigger.said.text for each in skipped)
        )
        if data.get("reason") == "attach_refused" and referee.listed(trigger):
            barred = (not self.could_have_started(trigger, each.request) for each in referee.tickets.values())
            self.reached("someone may not join work in another place", any(barred))
        self.reached("a renamed repository is judged under its old name", place in self.old_names)
        self.reached("a repository is closed to a request", data["gate"]["row"] == "closed_repository")
        if data["outcome"] == "accept":
            team = data["inputs"].get("team", "")
            self.reached("a forge team admits a request", team.startswith("@"))
            self.reached("a team in the policy admits a request", team.startswith("team:"))
            origins = place_model.table_at(referee.policy, self.workplace(trigger)).get("from")
            self.reached("`from` lets a request work in a repository", origins and self.workplace(trigger) != place)

    # Forge teams.

    def _team(self, data):
        return self.teams.setdefault((data["source"], data["team"]), Team())

    def _now(self):
        return datetime.fromisoformat(self.referee.once_rules.time)

    def team_changed(self, position, data):
        members = self._team(data).members - data.get("left", {}).keys() | data.get("joined", {}).keys()
        self.teams[data["source"], data["team"]] = Team(members)
        self.require(members == self.witness.team_answers.get(data["team"]), TEAMS, f"the forge never said {data}")
        self._left |= {(data["team"], account) for account in data.get("left", ())}
        live = (each.request.said.sender_id for each in self.referee.tickets.values() if each.outcome is None)
        self.reached("a live Ticket's requester leaves a team", data.get("left", {}).keys() & set(live))

    def team_unreadable(self, position, data):
        team, since = self._team(data), datetime.fromisoformat(data["since"]) if "since" in data else self._now()
        team.expires_at = team.expires_at or since + timedelta(days=1)

    def team_expired(self, position, data):
        team = self._team(data)
        self.require(team.expires_at and team.expires_at <= self._now(), TEAMS, f"{data} came early")
        team.expired = True

    def after_transaction(self):
        now = self.referee.clock.seconds
        for name, team in self.teams.items():
            if team.expires_at and not team.expired and team.expires_at <= self._now():
                team.overdue_since = max(team.overdue_since or now, self.referee.disturbed_at)
                self.require(now - team.overdue_since <= SECONDS_TO_EXPIRE, TEAMS, f"{name} still admits people")

    def at_rest(self):
        for name in place_model.forge_teams(self.referee.policy, "near"):
            team = self.teams.get(("near", name))
            self.require(team == Team(self.witness.forge_teams[name]), TEAMS, f"{name} is left as {team}")

    # Changes of the policy.

    def policy_proposed(self, position, data):
        self._proposals.setdefault(data["hash"], person_behind(data["by"]))
        waits = place_model.only_revokes(self.referee.policy, data["policy"])
        self.require(not waits, SECOND_PERSON, f"a revocation has to wait: {data}")

    def policy_withdrawn(self, position, data):
        self._proposals.pop(data["hash"], None)

    def policy_changed(self, position, data):
        old, new = self.referee.policy, data["policy"]
        self.teams = {key: team for key, team in self.teams.items() if key[1] in place_model.forge_teams(new, key[0])}
        if old.get("changes") and place_model.only_revokes(old, new):
            self.reached("a revocation needs no second person")
            self.reached("a change closes a proposal", self._proposals)
            self._proposals = {}
        else:
            self._accept(data["hash"], data)

    def place_renames_accepted(self, position, data):
        self._accept(self.referee.hash, data)

    def _accept(self, hash, data):
        if self.referee.policy.get("changes"):
            proposer, approver = self._proposals.get(hash), "approved_by" in data and person_behind(data["approved_by"])
            self.require(proposer and approver and proposer != approver, SECOND_PERSON, f"{proposer}, then {approver}")
            self.reached("a second person approves a policy")
        self.reached("a renamed repository gets its new name's settings", self.old_names)
        self.old_names, self._proposals = {}, {}
