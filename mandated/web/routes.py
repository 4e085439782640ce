"""Every route behind a token, with the roles that may use it. The OpenAPI document is made from this table too."""

from typing import Final

from mandated.queries.answers import Json
from mandated.queries.decisions import DECISIONS
from mandated.queries.metrics import CONTENT_TYPE
from mandated.queries.replies import REPLIES
from mandated.queries.tickets import TICKETS
from mandated.queries.triggers import TRIGGERS
from mandated.web.api import audit, lists, maintenance, openapi, operate, settings
from mandated.web.panel import analysing, auditing, operating
from mandated.web.panel import settings as settings_pages
from mandated.web.route import LABELLERS, OPERATORS, READERS, HttpCall, Route


def openapi_document(call: HttpCall) -> Json:
    """Return this document."""
    return openapi.document(API)


API: Final = (
    Route("GET", "/api/openapi.json", READERS, openapi_document),
    Route("GET", "/api/whoami", READERS, operate.whoami),
    Route("GET", "/api/status", READERS, operate.status),
    Route("GET", "/metrics", READERS, operate.prometheus, media_type=CONTENT_TYPE),
    lists.list_route(TICKETS),
    Route("GET", "/api/tickets/{id}", READERS, lists.ticket),
    lists.list_route(DECISIONS),
    Route("GET", "/api/decisions.csv", READERS, lists.decisions_csv, slow=True, media_type="text/csv"),
    Route("GET", "/api/decisions/sample", READERS, lists.sample, slow=True),
    lists.list_route(TRIGGERS),
    lists.list_route(REPLIES),
    Route("GET", "/api/why", READERS, audit.story),
    Route("GET", "/api/log", READERS, audit.events),
    Route("GET", "/api/export", READERS, audit.export, slow=True, media_type="application/jsonl"),
    Route("GET", "/api/checkpoint", READERS, audit.checkpoint, media_type="application/jsonl"),
    Route("POST", "/api/verify", READERS, audit.verify, slow=True),
    Route("GET", "/api/report", READERS, audit.rules_report, slow=True),
    Route("GET", "/api/report/days", READERS, audit.would_accepts),
    Route("GET", "/api/policy", READERS, settings.policy),
    Route("GET", "/api/policy/history", READERS, settings.policy_history),
    Route("GET", "/api/policy/diff", READERS, settings.policy_diff),
    Route("POST", "/api/policy/simulate", READERS, settings.simulate_policy, slow=True),
    Route("GET", "/api/prompts", READERS, settings.prompts),
    Route("GET", "/api/prompts/render", READERS, settings.render_prompt),
    Route("GET", "/api/prompts/{name:path}", READERS, settings.prompt),
    Route("GET", "/api/rebuild/check", READERS, maintenance.check_projections, slow=True),
    Route("POST", "/api/decisions/{id}/label", LABELLERS, operate.label),
    Route("POST", "/api/tickets/{id}/stop", OPERATORS, operate.stop, urgent=True),
    Route("POST", "/api/tickets/{id}/retry", OPERATORS, operate.retry),
    Route("POST", "/api/replies/{id}/withdraw", OPERATORS, operate.withdraw),
    Route("POST", "/api/decisions/{id}/reevaluate", OPERATORS, operate.reevaluate),
    Route("POST", "/api/decisions/{id}/dismiss", OPERATORS, operate.dismiss),
    Route("POST", "/api/decisions/reevaluate", OPERATORS, operate.reevaluate_unavailable),
    Route("POST", "/api/decisions/dismiss", OPERATORS, operate.dismiss_unavailable),
    Route("POST", "/api/pause", OPERATORS, operate.pause),
    Route("POST", "/api/resume", OPERATORS, operate.resume),
    Route("POST", "/api/policy/apply", OPERATORS, settings.apply_policy),
    Route("POST", "/api/prompts/{name:path}", OPERATORS, settings.save_prompt),
    Route("POST", "/api/doctor", OPERATORS, maintenance.doctor, slow=True),
    Route("POST", "/api/rebuild", OPERATORS, maintenance.rebuild),
    Route("POST", "/api/backup", OPERATORS, maintenance.backup, slow=True),
    Route("POST", "/api/redact", OPERATORS, maintenance.redact, slow=True),
)

PANEL: Final = (
    Route("GET", "/", READERS, operating.board),
    Route("GET", "/tickets", READERS, operating.tickets),
    Route("GET", "/tickets/{id}", READERS, operating.ticket),
    Route("GET", "/health", READERS, operating.service_health),
    Route("GET", "/why", READERS, auditing.question),
    Route("GET", "/log", READERS, auditing.log),
    Route("POST", "/log/verdict", READERS, auditing.verdict, slow=True),
    Route("GET", "/decisions", READERS, analysing.decisions),
    Route("GET", "/label", LABELLERS, analysing.labelling),
    Route("GET", "/rules", READERS, analysing.rules),
    Route("GET", "/rules/all", READERS, analysing.rules_over_all, slow=True),
    Route("GET", "/policy", READERS, settings_pages.policy),
    Route("GET", "/policy/edit", READERS, settings_pages.editor),
    Route("POST", "/policy/simulation", READERS, settings_pages.simulation, slow=True),
    Route("GET", "/prompts", READERS, settings_pages.prompts),
    Route("GET", "/prompts/new", OPERATORS, settings_pages.skill),
    Route("GET", "/prompts/{name:path}", READERS, settings_pages.prompt),
)

ROUTES: Final = (*API, *PANEL)
