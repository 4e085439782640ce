"""The measure itself takes minutes. These keep it from falling behind the product."""

import msgspec

from mandated.web.routes import ROUTES
from tests.benchmarks.everything import cases, company
from tests.support.home import Mandated


def test_the_cases_are_for_commands_and_routes_that_exist_and_give_the_required_fields():
    names = {name for name, _ in cases.commands()} | {f"{route.method} {route.path}" for route in ROUTES}
    assert set(cases.READING_COMMANDS | cases.WRITING_COMMANDS | cases.ROUTE_FIELDS | cases.NOT_TIMED) <= names

    for route, given in cases.requests():
        fields = [field for kind in route.arguments for field in msgspec.structs.fields(kind)]
        assert {each.encode_name for each in fields if each.required} <= given.keys(), route.path


def test_the_workload_is_a_log_that_the_service_could_have_written(tmp_path):
    home = company.fill(lambda config: Mandated(tmp_path, config, policy=None), 1_000)

    home("verify", "--decisions")
    assert home.rows("changes")
    assert home.transcript("T-1")
