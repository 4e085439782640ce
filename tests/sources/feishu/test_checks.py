import msgspec
import pytest

from mandated.home.config import Config
from tests.fakes.feishu.chats import GROUP, OTHER_GROUP
from tests.fakes.feishu.server import ENVIRON

pytestmark = pytest.mark.anyio

BOTH = [GROUP, OTHER_GROUP]


async def test_a_sound_app_has_only_good_findings_and_nothing_is_disturbed(feishu, open_source):
    findings = await open_source(chats=BOTH).check()
    assert {each.level for each in findings} == {"ok"}
    assert findings[0].message == "Signed in as Code Agent (ou_agent)."
    assert (feishu.link.opened, feishu.sent()) == (0, [])


@pytest.mark.parametrize(
    ("environ", "settings", "level", "advice"),
    [
        ({}, {}, "problem", "FEISHU_SECRET is empty or not set"),
        ({"FEISHU_SECRET": "wrong"}, {}, "problem", "Check `app_id`, the App Secret"),
        (ENVIRON, {"bot": "ou_other"}, "problem", "the bot's open_id is ou_agent"),
        (ENVIRON, {"chats": [*BOTH, "oc_unknown"]}, "problem", "Add the bot to the chat"),
        (ENVIRON, {"chats": [GROUP]}, "warning", "oc_elsewhere (Elsewhere)"),
        (ENVIRON, {"app_secret_env": None}, "warning", "replies wait"),
        (ENVIRON, {"events": "callback", "verification_token_env": "FEISHU_TOKEN"}, "warning", "not signed"),
    ],
)
async def test_each_mistake_is_named_with_what_to_do(open_source, environ, settings, level, advice):
    findings = await open_source(environ, **{"chats": BOTH} | settings).check()
    assert [(each.level, advice in each.message) for each in findings if each.level != "ok"] == [(level, True)]


async def test_the_permission_to_list_groups_is_optional(feishu, source):
    feishu.fail("/im/v1/chats", 99991672)
    assert {each.level for each in await source.check()} == {"ok"}


def test_two_sources_may_not_share_an_app():
    source = {"kind": "feishu", "app_id": "cli_a1"}
    with pytest.raises(msgspec.ValidationError, match="both listen to the app cli_a1"):
        msgspec.convert({"sources": {"one": source, "two": source}}, Config)
