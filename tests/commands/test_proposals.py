"""With `second_person`, a change of the policy waits for someone else."""

import json
import os
import pwd
from copy import copy

import anyio
import httpx
import pytest

from eventlog import events
from eventlog.policy import Policy, canonical, policy_hash
from mandated.commands import control, tokens
from mandated.commands.policy_changes import ApprovePolicy
from mandated.engine import proposals, settings
from mandated.engine.state import Person, Refused
from mandated.home.folder import Home
from mandated.home.toml_files import parse_toml
from mandated.service.passes import running
from mandated.web.app import build_app
from mandated.web.route import AppState
from tests.histories.make import HERE, home_with
from tests.support.home import POLICY, Mandated, message

GUARDED = "changes.second_person = true\n" + POLICY
WITH_DANA, WITH_ERIK = (GUARDED.replace('"carol"', f'"carol", "{name}"') for name in ("dana", "erik"))
WITHOUT_CAROL = GUARDED.replace(', "carol"', "")
USER = pwd.getpwuid(os.getuid()).pw_name


def sudo(mandated, name):
    theirs = copy(mandated)
    theirs.env = {"SUDO_USER": name}
    return theirs


@pytest.fixture
def mei(tmp_path):
    return sudo(Mandated(tmp_path, policy=GUARDED), "mei")


@pytest.fixture
def bo(mei):
    return sudo(mei, "bo")


def parsed(text):
    return canonical(parse_toml(text, Policy, "test"))


def apply(mandated, text, *options):
    return json.loads(mandated.apply(text, "--json", *options).out)


def in_force(mandated):
    return mandated.one("policy", "show")["hash"]


def waiting(mandated):
    return [row["policy"] for row in mandated.rows("policy", "proposals")]


def do(mandated, decision):
    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(context.writer.submit, lambda state: state.run(decision(state)))


def test_the_second_person_sees_the_warnings_before_approving(mei, bo):
    mei.apply(GUARDED + '[sources.inbx]\nallow = ["dana"]\n')
    (proposal,) = bo.rows("policy", "proposals")

    assert "the configuration lacks" in proposal["warnings"][0]
    assert "Warning: the policy names the Source `inbx`" in bo("policy", "proposals").out


def test_a_change_is_in_force_once_someone_else_approves_it(mei, bo):
    assert "not in force" in mei.apply(WITH_DANA, "--reason", "Dana joined.").out
    result = apply(bo, WITH_DANA)
    hash = result["policy"]
    assert (result["proposed"], result["changed"], hash) == (True, False, policy_hash(parsed(WITH_DANA)))
    assert waiting(bo) == [hash] != [in_force(bo)]
    assert [(each["kind"], each["subject"]) for each in bo.one("status", status=1)["conditions"]] == [
        ("proposal", hash[:12])
    ]
    assert "dana" in bo("policy", "diff", hash[:12]).out.partition("\n+")[2]
    assert "dana" in bo("policy", "show", hash[:12]).out
    assert "needs a second person" in mei("policy", "approve", hash, status=1).err
    mei.run(message(1, 1, "dana", "@agent too early"))

    assert bo.one("policy", "approve", hash[:7], "--reason", "She did.")["changed"]

    mei.run(message(2, 2, "dana", "@agent add a timeout"))
    assert [each["outcome"] for each in mei.rows("decisions")] == ["ignore", "accept"]
    change = mei.rows("policy", "history")[-1]
    assert [change[key] for key in ("actor", "actor_kind", "sudo_user", "reason")] == [
        USER,
        "user",
        "mei",
        "Dana joined.",
    ]
    assert change["approved_by"] == f"{USER} (sudo by bo)"
    told = " ".join(mei("why", "T-1").out.split())
    assert "(sudo by mei) proposed" in told
    assert "(sudo by bo) approved" in told
    assert "in force already" in bo("policy", "approve", hash, status=1).err
    mei("verify", "--decisions")
    mei("rebuild", "--check")


def test_revoking_takes_effect_at_once_and_closes_the_proposals_that_would_undo_it(mei, bo):
    mixed = apply(mei, GUARDED.replace("carol", "dana"))
    stale = mixed["policy"]
    assert "names that it removes stay listed" in mixed["message"]

    result = apply(mei, WITHOUT_CAROL)

    assert (result["proposed"], result["policy"], result["stale"]) == (False, in_force(mei), [stale])
    assert "the policy has changed" in bo("policy", "approve", stale, status=1).err
    assert not apply(mei, WITHOUT_CAROL)["proposed"]
    assert apply(mei, GUARDED, "--force")["proposed"], "going back is a change like any other"
    mei("verify", "--decisions")


def test_of_competing_proposals_one_wins_and_a_withdrawn_one_cannot_be_approved(mei, bo):
    dana, erik, off = (apply(mei, text)["policy"] for text in (WITH_DANA, WITH_ERIK, POLICY))
    bo("policy", "withdraw", erik)
    assert "withdrawn" in bo("policy", "approve", erik, status=1).err
    assert "7 digits" in bo("policy", "approve", off[:6], status=1).err
    assert "no proposal" in bo("policy", "approve", "0" * 7, status=1).err

    assert bo.one("policy", "approve", off)["stale"] == [dana]

    assert "the policy has changed" in bo("policy", "approve", dana, status=1).err
    assert apply(mei, POLICY.replace("carol", "dana"))["changed"]
    mei("verify", "--decisions")


def test_a_restore_keeps_approvals_proposals_and_whose_each_token_is(each_database):
    mei, bo = sudo(each_database, "mei"), sudo(each_database, "bo")
    mei.apply(GUARDED)
    withdrawn = apply(mei, POLICY)["policy"]
    backup = mei.one("backup")["backup"]
    mei("policy", "withdraw", withdrawn)
    bo("policy", "approve", approved := apply(mei, WITH_DANA)["policy"])
    later = mei.one("backup")["backup"]
    mei.apply(WITHOUT_CAROL)
    proposed = apply(mei, WITH_ERIK)["policy"]
    mei("token", "create", "ci", "--role", "operator", "--expires", "2099-01-01")

    for file in (backup, later):
        bo("restore", file)

        assert (in_force(mei), waiting(mei)) == (policy_hash(parsed(WITHOUT_CAROL)), [proposed])
        assert all(row["approved_by"] for row in mei.rows("policy", "history") if row["policy"] == approved)
        (token,) = mei.rows("token", "list")
        assert (token["created_by"], token["expires_at"][:4]) == (f"{USER} (sudo by mei)", "2099")
        mei("verify", "--decisions")
    mei("policy", "approve", proposed, status=1)


def test_a_restore_without_the_old_log_withdraws_the_proposals(mei):
    apply(mei, WITH_DANA)
    backup = mei.one("backup")["backup"]
    for file in mei.path.glob("mandated.db*"):
        file.unlink()
    mei("restore", backup)
    assert waiting(mei) == []


def test_a_renamed_repository_keeps_its_old_settings_until_a_second_person_agrees(mei, bo):
    def old_names():
        with Home(mei.path).snapshot() as state:
            return state.global_state.old_names

    do(mei, lambda _: (each for each in [events.PlaceRenamed(place="inbox:vault", to="inbox:open", place_id="7")]))

    assert apply(mei, WITHOUT_CAROL)["changed"]
    result = apply(mei, WITHOUT_CAROL)
    assert (result["proposed"], old_names()) == (True, {"inbox:open": "inbox:vault"})
    bo("policy", "approve", result["policy"])
    assert (old_names(), waiting(mei)) == ({}, [])
    mei("verify", "--decisions")


MEI, BO = Person("mei", kind="user"), Person("bo", kind="user")


@pytest.mark.parametrize(
    ("proposer", "approver", "problem"),
    [(MEI, None, "nobody approved it"), (MEI, MEI, "who proposed it approved it"), (None, BO, "no open proposal")],
)
def test_verify_finds_a_change_that_lacked_its_second_person(mei, proposer, approver, problem):
    if proposer:
        do(mei, lambda state: proposals.propose(state, parsed(WITH_DANA), "file", proposer))
    do(mei, lambda state: settings.apply_policy(state, parsed(WITH_DANA), "file", MEI, approver))

    assert problem in mei.one("verify", "--decisions", status=1)["problem"]


@pytest.mark.parametrize(("approver", "problem"), [(None, "nobody approved it"), (MEI, "who proposed it approved it")])
def test_a_restore_does_not_hide_such_a_change_from_verify(mei, approver, problem):
    backup = mei.one("backup")["backup"]
    do(mei, lambda state: settings.apply_policy(state, parsed(WITH_DANA), "file", MEI, approver))
    mei("restore", backup)

    assert problem in mei.one("verify", "--decisions", status=1)["problem"]


def test_verify_finds_a_change_that_only_claims_to_be_a_copy(mei):
    policy, by = parsed(WITH_DANA), events.Actor(actor="mei")
    change = events.PolicyChanged(
        hash=policy_hash(policy), previous=in_force(mei), policy=policy, origin="file", by=by, made_from=""
    )
    do(mei, lambda _: (each for each in [change]))

    assert "no restore made it" in mei.one("verify", "--decisions", status=1)["problem"]


def test_whoever_applies_or_approves_is_warned_of_a_lost_binding(mei, bo):
    mei.ingest(message(1, 1, "carol", "Hello.", sender_id=7))

    assert "ends its binding to the account 7" in "".join(apply(mei, WITHOUT_CAROL)["warnings"])
    proposal = apply(mei, GUARDED)
    for answer in (proposal, bo.one("policy", "approve", proposal["policy"])):
        assert "The first account that writes under that name gets it" in "".join(answer["warnings"])


def test_every_token_in_a_chain_counts_as_the_one_who_began_it(mei):
    hash, home, creator = apply(mei, WITH_DANA)["policy"], Home(mei.path), Person("mei", kind="user")
    for name in ("first", "second"):
        control.send(home, tokens.CreateToken(name, "operator", tokens.digest_of(name), creator))
        with home.log() as log:
            creator = tokens.holder_of(log.connection, name).person
        with pytest.raises(Refused, match="needs a second person"):
            control.send(home, ApprovePolicy(hash=hash, person=creator))


def test_the_api_and_the_panel_propose_and_approve_too(mei, bo):
    made = [(mei, "mei"), (mei, "bo"), (bo, USER)]
    own, borrowed_name, other = (
        {"authorization": f"Bearer {creator('token', 'create', name, '--role', 'operator').out.strip()}"}
        for creator, name in made
    )
    draft = {"toml": WITH_DANA + '[sources.inbx]\nallow = ["dana"]\n', "base": in_force(mei)}

    async def use_the_api(context):
        app_state = AppState(context.installation)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(build_app(app_state)), base_url="http://localhost")
        async with client, running(context.writer, context.installation, patient=True) as service:
            app_state.set_service(service)
            assert ">Propose<" in (await client.post("/policy/simulation", json=draft, headers=own)).text
            result = (await client.post("/api/policy/apply", json=draft, headers=own)).json()
            assert result["proposed"]
            (row,) = (await client.get("/api/policy/proposals", headers=other)).json()
            assert (row["actor"], row["actor_kind"], row["policy"]) == ("mei", "token", result["policy"])
            page = (await client.get("/policy", headers=other)).text
            assert "waits for a second person" in page
            assert "the configuration lacks" in page
            for headers, status in ((own, 409), (borrowed_name, 409), (other, 200)):
                response = await client.post("/api/policy/approve", json={"hash": row["policy"]}, headers=headers)
                assert response.status_code == status
            assert f"approved by <b>{USER} (token)</b>" in (await client.get("/policy", headers=other)).text

    with control.own_writer(Home(mei.path)) as context:
        anyio.run(use_the_api, context)
    assert in_force(mei) == policy_hash(parsed(draft["toml"]))


def test_the_actors_of_release_0_1_are_of_an_unknown_kind(tmp_path):
    mandated = home_with(HERE / "0.1.db", tmp_path)
    mandated("upgrade")
    assert {(row["actor"], row["actor_kind"]) for row in mandated.rows("policy", "history")} == {
        ("operator", "unknown")
    }
