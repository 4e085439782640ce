from prometheus_client.parser import text_string_to_metric_families

from eventlog.arrivals import Receipt
from mandated.commands.host_status import host_status
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.queries import metrics
from tests.support.home import INBOX, POLICY, Mandated, message


def test_prometheus_reads_the_counts_that_the_log_holds(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX, POLICY + '[rules.vague]\ntext = "Anything worth doing."\n')
    mandated.run(message("r", "r", "alice", "@agent fix it"), *(message(n, n, "alice", "hm") for n in range(25)))
    mandated.ingest(message("w", "w", "alice", "not yet judged"))
    home = Home(mandated.path)
    with home.snapshot() as state:
        head = state.log.head().position
        page = metrics.render(
            state, host_status(state, Installation(home, {})), {"inbox": Receipt(stored=2, dropped=3)}
        )
    home.close()

    families = text_string_to_metric_families(page.decode())
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    expected = {
        ("mandated_events_total",): head,
        ("mandated_decisions_total",): 26,
        ("mandated_waiting_triggers",): 1,
        ("mandated_paused",): 0,
        ("mandated_tickets", "queued"): 1,
        ("mandated_tickets", "ended"): 0,
        ("mandated_waiting_effects", "turn"): 1,
        ("mandated_conditions", "unavailable"): 25,
        ("mandated_conditions", "blocked"): 0,
        ("mandated_source_failing", "inbox"): 0,
        ("mandated_hook_messages_total", "dropped", "inbox"): 3,
    }
    assert {key: samples[key] for key in expected} == expected
