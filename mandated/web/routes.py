"""Every route behind a token, with the roles that may use it. The OpenAPI document is made from this table too."""

from typing import Final

from mandated.queries.answers import Json
from mandated.queries.changes import CHANGES
from mandated.queries.decisions import DECISIONS
from mandated.queries.metrics import CONTENT_TYPE
from mandated.queries.policies import policy_history
from mandated.queries.replies import REPLIES
from mandated.queries.tickets import TICKETS
from mandated.queries.triggers import TRIGGERS
from mandated.web.api import audit, lists, maintenance, openapi, operate, overview, settings, transcripts, usage
from mandated.web.api.changes import changes_csv, reconciliation
from mandated.web.panel import analysing, auditing, operating, searching, spending
from mandated.web.panel import overview as overview_page
from mandated.web.panel import settings as settings_pages
from mandated.web.panel import transcripts as transcript_pages
from mandated.web.panel.changes import merged_changes, reconciled_changes
from mandated.web.route import ANY_ROLE, LABELLERS, OPERATORS, READERS, HttpRoute


def openapi_document() -> Json:
    """Return this document."""
    return openapi.document(API)


API: Final = (
    HttpRoute("GET", "/api/openapi.json", READERS, openapi_document),
    HttpRoute("GET", "/api/whoami", READERS, operate.whoami),
    HttpRoute("GET", "/api/status", READERS, operate.status),
    HttpRoute("GET", "/metrics", ANY_ROLE, operate.prometheus, media_type=CONTENT_TYPE),
    lists.list_route(TICKETS),
    HttpRoute("GET", "/api/tickets/{id}", READERS, lists.ticket, one_ticket=True),
    HttpRoute("GET", "/api/tickets/{id}/diff", READERS, lists.diff, one_ticket=True),
    HttpRoute("GET", "/api/tickets/{id}/transcript", READERS, transcripts.transcript, slow=True),
    HttpRoute("GET", "/api/tickets/{id}/pushed", READERS, transcripts.pushed),
    lists.list_route(DECISIONS),
    HttpRoute("GET", "/api/decisions.csv", READERS, lists.decisions_csv, slow=True, media_type="text/csv"),
    HttpRoute("GET", "/api/decisions/sample", READERS, lists.sample, slow=True),
    lists.list_route(TRIGGERS),
    lists.list_route(REPLIES),
    lists.list_route(CHANGES),
    HttpRoute("GET", "/api/changes/reconcile", READERS, reconciliation, slow=True),
    HttpRoute("GET", "/api/changes.csv", READERS, changes_csv, slow=True, media_type="text/csv"),
    HttpRoute("GET", "/api/why", READERS, audit.story),
    HttpRoute("GET", "/api/log", READERS, audit.events),
    HttpRoute("GET", "/api/export", READERS, audit.export, slow=True, media_type="application/jsonl"),
    HttpRoute("GET", "/api/evidence", READERS, audit.evidence, slow=True, media_type="application/zip"),
    HttpRoute("GET", "/api/checkpoint", READERS, audit.checkpoint, media_type="application/jsonl"),
    HttpRoute("POST", "/api/verify", READERS, audit.verify, slow=True),
    HttpRoute("GET", "/api/report", READERS, audit.rules_report, slow=True),
    HttpRoute("GET", "/api/report/days", READERS, audit.would_accepts),
    HttpRoute("GET", "/api/overview", READERS, overview.activity),
    HttpRoute("GET", "/api/usage", READERS, usage.token_usage, slow=True),
    HttpRoute("GET", "/api/usage/limits", READERS, usage.spending_limits),
    HttpRoute("GET", "/api/policy", READERS, settings.policy),
    HttpRoute("GET", "/api/policy/history", READERS, policy_history),
    HttpRoute("GET", "/api/policy/proposals", READERS, settings.open_proposals),
    HttpRoute("GET", "/api/policy/explain", READERS, settings.explain_policy),
    HttpRoute("GET", "/api/policy/diff", READERS, settings.policy_diff),
    HttpRoute("POST", "/api/policy/simulate", READERS, settings.simulate_policy, slow=True),
    HttpRoute("GET", "/api/prompts", READERS, settings.prompts),
    HttpRoute("GET", "/api/prompts/render", READERS, settings.render_prompt),
    HttpRoute("GET", "/api/prompts/{name:path}", READERS, settings.prompt),
    HttpRoute("GET", "/api/rebuild/check", READERS, maintenance.check_projections, slow=True),
    HttpRoute("POST", "/api/decisions/{id}/label", LABELLERS, operate.label),
    HttpRoute("POST", "/api/decisions/label", LABELLERS, operate.label_many),
    HttpRoute("POST", "/api/tickets/{id}/stop", OPERATORS, operate.stop, urgent=True),
    HttpRoute("POST", "/api/tickets/{id}/retry", OPERATORS, operate.retry),
    HttpRoute("POST", "/api/tickets/stop", OPERATORS, operate.stop_selected),
    HttpRoute("POST", "/api/tickets/retry", OPERATORS, operate.retry_selected),
    HttpRoute("POST", "/api/replies/{id}/withdraw", OPERATORS, operate.withdraw),
    HttpRoute("POST", "/api/decisions/{id}/reevaluate", OPERATORS, operate.reevaluate),
    HttpRoute("POST", "/api/decisions/{id}/dismiss", OPERATORS, operate.dismiss),
    HttpRoute("POST", "/api/decisions/reevaluate", OPERATORS, operate.reevaluate_unavailable),
    HttpRoute("POST", "/api/decisions/dismiss", OPERATORS, operate.dismiss_unavailable),
    HttpRoute("POST", "/api/pause", OPERATORS, operate.pause),
    HttpRoute("POST", "/api/resume", OPERATORS, operate.resume),
    HttpRoute("POST", "/api/policy/apply", OPERATORS, settings.apply_policy),
    HttpRoute("POST", "/api/policy/approve", OPERATORS, settings.approve_policy),
    HttpRoute("POST", "/api/policy/withdraw", OPERATORS, settings.withdraw_proposal),
    HttpRoute("POST", "/api/prompts/{name:path}", OPERATORS, settings.save_prompt),
    HttpRoute("POST", "/api/doctor", OPERATORS, maintenance.doctor, slow=True),
    HttpRoute("POST", "/api/rebuild", OPERATORS, maintenance.rebuild),
    HttpRoute("POST", "/api/backup", OPERATORS, maintenance.backup, slow=True),
    HttpRoute("POST", "/api/redact", OPERATORS, maintenance.redact, slow=True),
)

PANEL: Final = (
    HttpRoute("GET", "/", READERS, operating.board),
    HttpRoute("GET", "/tickets", READERS, operating.tickets),
    HttpRoute("GET", "/tickets/all", READERS, operating.tickets, slow=True),
    HttpRoute("GET", "/tickets/{id}", READERS, operating.ticket),
    HttpRoute("GET", "/tickets/{id}/diff", READERS, operating.diff),
    HttpRoute("GET", "/tickets/{id}/transcript", READERS, transcript_pages.transcript, slow=True),
    HttpRoute("GET", "/tickets/{id}/pushed", READERS, transcript_pages.pushed),
    HttpRoute("GET", "/health", READERS, operating.service_health),
    HttpRoute("GET", "/search", READERS, searching.results),
    HttpRoute("GET", "/search/all", READERS, searching.results, slow=True),
    HttpRoute("GET", "/why", READERS, auditing.question),
    HttpRoute("GET", "/changes", READERS, merged_changes),
    HttpRoute("GET", "/changes/reconcile", READERS, reconciled_changes, slow=True),
    HttpRoute("GET", "/log", READERS, auditing.log),
    HttpRoute("POST", "/log/verdict", READERS, auditing.verdict, slow=True),
    HttpRoute("GET", "/overview", READERS, overview_page.overview),
    HttpRoute("GET", "/decisions", READERS, analysing.decisions),
    HttpRoute("GET", "/decisions/all", READERS, analysing.decisions, slow=True),
    HttpRoute("GET", "/label", LABELLERS, analysing.labelling),
    HttpRoute("GET", "/rules", READERS, analysing.rules),
    HttpRoute("GET", "/usage", READERS, spending.usage, slow=True),
    HttpRoute("GET", "/policy", READERS, settings_pages.policy),
    HttpRoute("GET", "/policy/explain", READERS, settings_pages.explanation),
    HttpRoute("GET", "/policy/edit", READERS, settings_pages.editor),
    HttpRoute("POST", "/policy/simulation", READERS, settings_pages.simulation, slow=True),
    HttpRoute("GET", "/prompts", READERS, settings_pages.prompts),
    HttpRoute("GET", "/prompts/new", OPERATORS, settings_pages.skill),
    HttpRoute("GET", "/prompts/{name:path}", READERS, settings_pages.prompt),
)

ROUTES: Final = (*API, *PANEL)
