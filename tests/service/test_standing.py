"""What the service tells a Source about a sender."""

import anyio

from mandated.commands import control
from mandated.home.folder import Home
from mandated.service.source_intake import SourceIntake
from tests.support.home import INBOX, POLICY, Mandated
from tests.support.world import said


def test_an_approver_is_not_ignored_so_that_a_source_checks_who_edited_their_comment(tmp_path):
    mandated = Mandated(tmp_path, INBOX, POLICY + 'approvals.infra = { paths = ["*.tf"], by = ["pat"] }')
    arrivals = [said(1, name, "approve 3f9c2ab") for name in ("alice", "pat", "mallory")]

    with control.own_writer(Home(mandated.path)) as context:
        found = anyio.run(SourceIntake(context.writer, context.installation, "inbox").standing, arrivals)

    assert found == ["listed", "admitted", "ignored"]
