"""Prometheus metrics. They are read from the projections at each scrape, so a restart resets only the webhooks'."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, get_args

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from eventlog.arrivals import Receipt
from eventlog.instants import day_of
from mandated.queries import health
from mandated.queries.tickets import tickets_by_phase
from projections.queries.health import count_effects, count_waiting_triggers
from projections.records import EffectKind
from projections.snapshot import Snapshot

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"


def _metrics(state: Snapshot, host: health.HostStatus, hook_totals: Mapping[str, Receipt]) -> Iterator[Metric]:
    global_state = state.global_state
    yield CounterMetricFamily("mandated_events", "Events in the log.", state.log.head().position)
    yield CounterMetricFamily("mandated_decisions", "Decisions made.", global_state.decisions)
    yield CounterMetricFamily("mandated_assignments", "Assignments made.", global_state.assignments)
    yield GaugeMetricFamily("mandated_paused", "1 while the service is paused.", global_state.paused)
    yield GaugeMetricFamily("mandated_waiting_triggers", "Triggers not yet judged.", count_waiting_triggers(state))
    yield GaugeMetricFamily("mandated_disk_free_bytes", "On the home's disk.", host.free_bytes)
    requests = global_state.model_requests.on(day_of(host.now))
    yield GaugeMetricFamily("mandated_model_requests_today", "To the router's model, since 00:00 UTC.", requests)
    yield _gauges("mandated_tickets", "Tickets in each phase.", "phase", tickets_by_phase(state))

    effects = dict.fromkeys(get_args(EffectKind), 0) | count_effects(state)
    yield _gauges("mandated_waiting_effects", "Outside work that is not yet done.", "kind", effects)

    conditions = dict.fromkeys(get_args(health.Kind), 0)
    for condition in health.conditions(state, host):
        conditions[condition.kind] += condition.count
    yield _gauges("mandated_conditions", "What needs a person.", "kind", conditions)

    sources = health.source_health(state, host)
    lags = {source.name: source.lag_seconds for source in sources if source.lag_seconds is not None}
    yield _gauges("mandated_source_lag_seconds", "Since the Source was last read to its end.", "source", lags)
    failing = {source.name: bool(source.error) for source in sources}
    yield _gauges("mandated_source_failing", "1 while reading the Source fails.", "source", failing)

    hooks = CounterMetricFamily("mandated_hook_messages", "Since the start.", labels=["source", "result"])
    for name, receipt in hook_totals.items():
        for result, count in receipt.counts().items():
            hooks.add_metric([name, result], count)
    yield hooks
    yield from ProcessCollector(registry=None).collect()


def _gauges(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def render(state: Snapshot, host: health.HostStatus, hook_totals: Mapping[str, Receipt]) -> bytes:
    class Scrape(Collector):
        def collect(self) -> Iterator[Metric]:
            return _metrics(state, host, hook_totals)

    return generate_latest(Scrape())
