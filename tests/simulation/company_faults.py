"""Faults to plant in places, teams, spending limits and proposals. Each takes pytest's `monkeypatch`."""

from eventlog import places
from eventlog.events import TeamChanged
from mandated.engine.authority import second_person
from mandated.engine.work import spending
from mandated.service import teams
from projections.folds.registry import FOLDS
from tests.simulation.faults import no_events


def the_shortest_prefix_wins(patch):
    real = places.SourceIndex.tables_matching
    patch.setattr(places.SourceIndex, "tables_matching", lambda self, place: real(self, place)[::-1])


def a_place_cannot_choose_its_rules(patch):
    patch.setattr(places, "REPLACED_KEYS", [key for key in places.REPLACED_KEYS if key != "rules"])


def any_from_opens_a_repository_to_all(patch):
    patch.setattr(places, "matches", lambda pattern, place: True)


def being_listed_anywhere_is_enough_to_attach(patch):
    patch.setattr("mandated.engine.intake.cards.is_listed_for", lambda *_: True)


def a_team_in_the_policy_has_no_members(patch):
    patch.setattr(places.SourceIndex, "teams_of", lambda *_: ())


def leaving_a_forge_team_changes_nothing(patch):
    real = FOLDS[TeamChanged]

    def fold(state, event, position, at):
        real(state, event, position, at)
        for account in event.left:
            state.teams[event.source].of_account.setdefault(account, []).append(event.team)

    patch.setitem(FOLDS, TeamChanged, fold)


def an_unreadable_team_never_expires(patch):
    patch.setattr(teams, "expire_teams", no_events)


def judging_does_not_wait_for_a_new_team(patch):
    patch.setattr(teams.TeamReader, "holds_judging", lambda *_: False)


def a_renamed_repository_escapes_its_table(patch):
    patch.setattr("mandated.engine.authority.senders.policy_name", lambda state, place: place)


def a_rename_is_noticed_only_if_the_forge_says_so(patch):
    patch.setattr("projections.folds.triggers.note_place", lambda *_: None)


def a_turn_starts_at_the_spending_limit(patch):
    patch.setattr("mandated.engine.work.turns.apply_limits", no_events)


def a_limit_overlooks_the_place_of_the_work(patch):
    patch.setattr(spending, "places_of", lambda state, ticket: (ticket.mandate.place,))


def a_new_month_ends_no_hold(patch):
    patch.setattr("mandated.service.passes.review_spending", no_events)


def another_guise_is_a_second_person(patch):
    patch.setattr("mandated.engine.proposals.same_actor", lambda one, other: one == other)


def leaving_a_limited_team_needs_no_approval(patch):
    patch.setattr(second_person, "_teams_only_shrink", lambda old, new: True)
