"""Every route behind a token, with the roles that may use it. The OpenAPI document is made from this table too."""

from typing import Final

from mandated.queries.answers import Json
from mandated.queries.decisions import DECISIONS
from mandated.queries.metrics import CONTENT_TYPE
from mandated.queries.replies import REPLIES
from mandated.queries.tickets import TICKETS
from mandated.queries.triggers import TRIGGERS
from mandated.web.api import audit, lists, maintenance, openapi, operate, settings
from mandated.web.endpoint import LABELLERS, OPERATORS, READERS, Endpoint
from mandated.web.panel import analysing, auditing, operating
from mandated.web.panel import settings as settings_pages


def openapi_document() -> Json:
    """Return this document."""
    return openapi.document(API)


API: Final = (
    Endpoint("GET", "/api/openapi.json", READERS, openapi_document),
    Endpoint("GET", "/api/whoami", READERS, operate.whoami),
    Endpoint("GET", "/api/status", READERS, operate.status),
    Endpoint("GET", "/metrics", READERS, operate.prometheus, media_type=CONTENT_TYPE),
    lists.list_route(TICKETS),
    Endpoint("GET", "/api/tickets/{id}", READERS, lists.ticket),
    lists.list_route(DECISIONS),
    Endpoint("GET", "/api/decisions.csv", READERS, lists.decisions_csv, slow=True, media_type="text/csv"),
    Endpoint("GET", "/api/decisions/sample", READERS, lists.sample, slow=True),
    lists.list_route(TRIGGERS),
    lists.list_route(REPLIES),
    Endpoint("GET", "/api/why", READERS, audit.story),
    Endpoint("GET", "/api/log", READERS, audit.events),
    Endpoint("GET", "/api/export", READERS, audit.export, slow=True, media_type="application/jsonl"),
    Endpoint("GET", "/api/checkpoint", READERS, audit.checkpoint, media_type="application/jsonl"),
    Endpoint("POST", "/api/verify", READERS, audit.verify, slow=True),
    Endpoint("GET", "/api/report", READERS, audit.rules_report, slow=True),
    Endpoint("GET", "/api/report/days", READERS, audit.would_accepts),
    Endpoint("GET", "/api/policy", READERS, settings.policy),
    Endpoint("GET", "/api/policy/history", READERS, settings.policy_history),
    Endpoint("GET", "/api/policy/diff", READERS, settings.policy_diff),
    Endpoint("POST", "/api/policy/simulate", READERS, settings.simulate_policy, slow=True),
    Endpoint("GET", "/api/prompts", READERS, settings.prompts),
    Endpoint("GET", "/api/prompts/render", READERS, settings.render_prompt),
    Endpoint("GET", "/api/prompts/{name:path}", READERS, settings.prompt),
    Endpoint("GET", "/api/rebuild/check", READERS, maintenance.check_projections, slow=True),
    Endpoint("POST", "/api/decisions/{id}/label", LABELLERS, operate.label),
    Endpoint("POST", "/api/tickets/{id}/stop", OPERATORS, operate.stop, urgent=True),
    Endpoint("POST", "/api/tickets/{id}/retry", OPERATORS, operate.retry),
    Endpoint("POST", "/api/replies/{id}/withdraw", OPERATORS, operate.withdraw),
    Endpoint("POST", "/api/decisions/{id}/reevaluate", OPERATORS, operate.reevaluate),
    Endpoint("POST", "/api/decisions/{id}/dismiss", OPERATORS, operate.dismiss),
    Endpoint("POST", "/api/decisions/reevaluate", OPERATORS, operate.reevaluate_unavailable),
    Endpoint("POST", "/api/decisions/dismiss", OPERATORS, operate.dismiss_unavailable),
    Endpoint("POST", "/api/pause", OPERATORS, operate.pause),
    Endpoint("POST", "/api/resume", OPERATORS, operate.resume),
    Endpoint("POST", "/api/policy/apply", OPERATORS, settings.apply_policy),
    Endpoint("POST", "/api/prompts/{name:path}", OPERATORS, settings.save_prompt),
    Endpoint("POST", "/api/doctor", OPERATORS, maintenance.doctor, slow=True),
    Endpoint("POST", "/api/rebuild", OPERATORS, maintenance.rebuild),
    Endpoint("POST", "/api/backup", OPERATORS, maintenance.backup, slow=True),
    Endpoint("POST", "/api/redact", OPERATORS, maintenance.redact, slow=True),
)

PANEL: Final = (
    Endpoint("GET", "/", READERS, operating.board),
    Endpoint("GET", "/tickets", READERS, operating.tickets),
    Endpoint("GET", "/tickets/{id}", READERS, operating.ticket),
    Endpoint("GET", "/health", READERS, operating.service_health),
    Endpoint("GET", "/why", READERS, auditing.question),
    Endpoint("GET", "/log", READERS, auditing.log),
    Endpoint("POST", "/log/verdict", READERS, auditing.verdict, slow=True),
    Endpoint("GET", "/decisions", READERS, analysing.decisions),
    Endpoint("GET", "/label", LABELLERS, analysing.labelling),
    Endpoint("GET", "/rules", READERS, analysing.rules),
    Endpoint("GET", "/rules/all", READERS, analysing.rules_over_all, slow=True),
    Endpoint("GET", "/policy", READERS, settings_pages.policy),
    Endpoint("GET", "/policy/edit", READERS, settings_pages.editor),
    Endpoint("POST", "/policy/simulation", READERS, settings_pages.simulation, slow=True),
    Endpoint("GET", "/prompts", READERS, settings_pages.prompts),
    Endpoint("GET", "/prompts/new", OPERATORS, settings_pages.skill),
    Endpoint("GET", "/prompts/{name:path}", READERS, settings_pages.prompt),
)

ROUTES: Final = (*API, *PANEL)
