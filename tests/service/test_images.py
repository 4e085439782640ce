"""Images, from the message on a Source to the agent."""

import base64
import json
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import msgspec
import pytest

from eventlog.net import http
from executors.port import Image, Turn, images_of
from mandated.service.images import MAX_IMAGES, with_images
from sources.feishu.settings import FeishuSettings
from sources.port import MAX_IMAGE_BYTES, ReadMessage
from tests.executors.test_acp import scripted
from tests.fakes.feishu.chats import GROUP, Message
from tests.fakes.feishu.server import ENVIRON
from tests.fakes.github.server import TOKEN
from tests.sources.gitea.rig import GiteaRig
from tests.sources.github.rig import Rig
from tests.support.home import Mandated, command_executor

PNG = b"\x89PNG\r\n\x1a\n"

AGENT = """
seen = [(each["problem"] or open(each["path"], "rb").read()[8:].decode()) for each in turn["images"]]
call(tool="report", status="blocked", summary=json.dumps(seen))
"""


async def fetched(source, thread, text, key="gh:comment-1", url=None, until=None):
    turn = Turn(number=1, briefing=None, repository=None, seconds=1)
    message = ReadMessage(key, thread, text, url, until or datetime.now(UTC) + timedelta(minutes=1))
    images = (await with_images(turn, [message], {source.name: source})).images
    return [image.problem or image.data.removeprefix(PNG).decode() for image in images]


def attach(user, path, content):
    return user.call("POST", f"{path}/assets", files={"attachment": ("shot.png", PNG + content)})


def test_an_agent_gets_the_images_that_it_may_see_on_gitea_and_no_copy_stays(gitea, tmp_path):
    shop, vault = gitea.create_repository(private=True), gitea.create_repository(private=True)
    alice, mallory = gitea.user("alice"), gitea.user("mallory")
    shop.allow(mallory, "read")
    for repository in (shop, vault):
        issue = alice.post(f"{repository.path}/issues", title="Layout", body="See below")
    secret = attach(alice, f"{vault.path}/issues/1", b"of another repository")
    below, shown, hidden = (attach(alice, f"{shop.path}/issues/1", each) for each in (b"below", b"shown", b"hidden"))
    body = f"![](/attachments/{shown['uuid']}) <!-- ![]({hidden['browser_download_url']}) -->"
    issue = alice.patch(f"{shop.path}/issues/1", body=body)
    strangers = mallory.post(f"{shop.path}/issues/1/comments", body="Look")
    attach(gitea.admin, f"{shop.path}/issues/comments/{strangers['id']}", b"a stranger's")
    text = f'@agent fix it <img src="{secret["browser_download_url"]}"> ![]({gitea.api_url}/user)'
    comment = alice.post(f"{shop.path}/issues/1/comments", body=text)
    attach(alice, f"{shop.path}/issues/comments/{comment['id']}", b"with the request")
    source = f'kind = "gitea"\napi_url = "{gitea.api_url}"\nbot = "agent"\nrepositories = ["{shop.full_name}"]'
    config = f'[sources.forge]\n{source}\ntoken_env = "TOKEN"\npoll_seconds = 0\n{command_executor(AGENT, tmp_path)}'
    policy = '[sources.forge]\nallow = ["alice"]\nunlisted_followup = "ignore"'
    mandated = Mandated(tmp_path, config, policy, {"TOKEN": gitea.user("agent").token})
    payload = {"action": "created", "issue": issue, "comment": comment, "sender": comment["user"]}

    mandated.run({"event": "issue_comment", "payload": payload | {"repository": alice.get(shop.path)}})

    elsewhere, private, *images = json.loads(mandated.ticket()["reports"][0]["summary"])
    assert ("not an attachment" in elsewhere, "404" in private) == (True, True)
    assert images == ["with the request", "shown", "below"]
    folder = images_of(mandated.path / "workspaces" / "T-1")
    assert not folder.exists()

    folder.mkdir()
    (folder / "1.png").write_bytes(PNG + below["name"].encode())
    mandated("redact", f"forge:comment-{comment['id']}-mention", "--reason", "private", "--yes")
    assert not folder.exists()


@pytest.mark.anyio
async def test_on_gitea_an_inline_comment_has_images_but_not_those_that_came_later(gitea_shop, tmp_path):
    rig = GiteaRig(gitea_shop, tmp_path)
    number, _ = rig.pull(rig.alice)
    review = rig.review(rig.alice, number, "COMMENT", inline=["Here"])
    (comment,) = rig.alice.get(f"{rig.path}/pulls/{number}/reviews/{review}/comments")
    attach(rig.alice, f"{rig.path}/issues/comments/{comment['id']}", b"inline")
    message = rig.open(), rig.thread(number), "Here", "forge:comment-1", comment["html_url"]

    assert await fetched(*message) == ["inline"]
    assert await fetched(*message, datetime.now(UTC) - timedelta(hours=1)) == [
        "it was attached after the message was sent"
    ]
    await rig.aclose()


@pytest.mark.anyio
@pytest.mark.parametrize("private", [True, False])
async def test_on_github_the_token_stays_on_its_host_and_what_is_missing_is_named(github, tmp_path, private):
    github.create_repository("acme/shop", visibility="private" if private else "public")
    rig = Rig(github, tmp_path)
    files = [PNG + b"x" * MAX_IMAGE_BYTES, b"<svg/>", *[PNG + b"good"] * (MAX_IMAGES + 1)]
    gone, elsewhere = f"{github.url}/user-attachments/assets/{uuid.uuid4()}", github.upload(PNG)
    addresses = [elsewhere.replace(github.url, github.storage_url), gone, *map(github.upload, files)]
    text = " ".join(f"![]({address})" for address in addresses) + f" `![]({elsewhere})`"

    found = await fetched(rig.open(), "gh:acme/shop#1", text)
    await rig.aclose()

    expected = ["not an attachment", "404", "larger than 5 MB", "not a PNG", *["good"] * MAX_IMAGES, "at most 10"]
    assert all(words in each for words, each in zip(expected, found, strict=True)), found
    assert set(github.downloads) == {(github.url, f"Bearer {TOKEN}" if private else None), (github.storage_url, None)}


@pytest.mark.anyio
async def test_on_github_com_a_private_image_comes_from_its_signed_address(github, tmp_path, monkeypatch):
    async def to_the_fake(transport, request):
        url = request.url
        if url.host == "api.github.com":
            request.url = httpx.URL(github.api_url + url.raw_path.decode())
        else:
            assert (url.host, url.query) == ("private-user-images.githubusercontent.com", b"jwt=signed&v=4")
            request.url = httpx.URL(f"{github.storage_url}/user-attachments/assets/{url.path[-40:-4]}")
        return await send(transport, request)

    send = http._LimitedTransport.handle_async_request
    monkeypatch.setattr(http._LimitedTransport, "handle_async_request", to_the_fake)
    first, second = (
        f"![]({github.upload(PNG + each)})".replace(github.url, "https://github.com") for each in (b"1", b"2")
    )
    issue = github.open_issue(github.create_repository("acme/shop", visibility="private"), "alice", "Layout", first)
    comment, rig = github.comment(issue, "alice", second), Rig(github, tmp_path)
    source, page = rig.open(api_url="https://api.github.com"), "https://github.com/acme/shop/issues/1"

    assert await fetched(source, "gh:acme/shop#1", first, url=page) == ["1"]
    good, edited_out = await fetched(source, "gh:acme/shop#1", second + first, url=f"{page}#issuecomment-{comment.id}")
    await rig.aclose()

    assert (good, "gave no address" in edited_out) == ("2", True)
    assert set(github.downloads) == {(github.storage_url, None)}


@pytest.mark.anyio
async def test_on_feishu_a_posts_images_come_from_its_own_message(feishu, tmp_path):
    source = msgspec.convert(feishu.settings(), FeishuSettings).open("chat", tmp_path, ENVIRON)
    feishu.images["img_1"] = PNG + b"good"
    elements = [{"tag": "img", "image_key": key} for key in ("img_1", "img_gone", "../../chats")]
    post = feishu.add(Message({"title": "", "content": [elements]}, kind="post"), live=False)
    message = source, f"chat:{GROUP}/{post.id}", "[image]", f"chat:{post.id}"

    good, gone = await fetched(*message)
    post.recalled = True

    assert (good, "234003" in gone) == ("good", True)
    assert await fetched(*message) == ["it could not be fetched: Feishu no longer has the message"]
    await source.aclose()


@pytest.mark.anyio
@pytest.mark.parametrize("traits", [("resume", "images"), ("resume",)])
async def test_an_acp_agent_gets_each_image_once_if_it_takes_them_and_the_log_of_a_red_check(tmp_path, traits):
    rig = scripted(tmp_path, *traits)
    old, new = (Image(message=key, name=key, media_type="image/png", data=PNG + key.encode()) for key in "ab")

    def given():
        return [base64.b64decode(data) for data in json.loads((rig.work / "images.json").read_text())]

    await rig.output(images=(old,))
    first = given()
    history = [{"key": "ci-log", "text": "1 test failed"}]
    await rig.output(images=(new, old), inputs=[{"trigger": "b"}], history=history, failing_checks=["ci-log"])

    assert [first, given()] == ([[old.data], [new.data]] if "images" in traits else [[], []])
    prompt = (rig.work / "prompt.txt").read_text()
    assert "/mandated/supplies/images/2.png" in prompt
    assert "1 test failed" in prompt
