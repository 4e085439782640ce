"""The three users' jobs, in Chromium."""

import re
import sqlite3
from contextlib import closing, suppress

from playwright.sync_api import Error, expect

from tests.support.home import eventually, message
from tests.web.shop import POLICY

HOSTILE = "</textarea><img src=x onerror=alert(1)><script>alert(2)</script> slow `<b>` \u202eT-1"


def go(page, section):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(section)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def command(page, name, reason="", within=None):
    (within or page).get_by_role("button", name=name, exact=True).click()
    page.get_by_role("dialog").get_by_label("Reason").fill(reason)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def label_with(page, key):
    expect(page.get_by_role("button", name="Right to")).to_be_enabled()
    page.keyboard.press(key)


def hold(page, pattern):
    """Keeps back the requests that the page's script makes. The test lets them go on."""
    held = []
    page.route(
        pattern, lambda route: held.append(route) if route.request.resource_type == "fetch" else route.fallback()
    )
    return held


def until(page, condition):
    """Playwright hears of requests only while it is called."""
    eventually(lambda: page.evaluate("true") and condition())


def refresh(page):
    page.evaluate("refresh()")


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link, exact=True).click()
    return download.value.path()


def test_an_auditor_finds_out_why_and_whether_the_record_holds(own_shop, sign_in):
    page = sign_in(own_shop, "auditor")
    page.get_by_role("link", name="@agent add a timeout to the login call").click()
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("Observe for a month first.")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    assert own_shop.mandated.one("verify", downloaded(page, "Export, signed"))["ticket"] == "T-1"

    go(page, "Why")
    page.get_by_label("Subject").fill("https://example.org/shop/47")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("inbox:7 started nothing")
    expect(page.locator("pre").first).to_contain_text('allow = ["alice", "carol", "mallory"]')
    page.reload()
    expect(page.get_by_role("region", name="Answer")).to_be_visible()
    page.get_by_role("link", name=re.compile("^event")).last.click()
    expect(page.locator("details[open]")).to_contain_text('"reason": "not_admitted"')

    assert own_shop.mandated.one("verify", downloaded(page, "Evidence pack"))["checked"] == "pack"
    page.get_by_label("A checkpoint that you kept").fill(downloaded(page, "Checkpoint").read_text())
    press(page, "Verify the log")
    expect(page.locator("#verdict")).to_contain_text(re.compile("intact.*unchanged through the checkpoint", re.S))
    with closing(sqlite3.connect(own_shop.mandated.path / "mandated.db")) as database, database:
        database.execute("DROP TRIGGER events_no_update")
        database.execute("UPDATE events SET at = '2020-01-01T00:00:00.000000Z' WHERE position = 5")
    press(page, "Verify the log")
    expect(page.locator("#verdict")).to_contain_text("does not verify at event 5")

    page.go_back()
    expect(page.get_by_role("region", name="Answer")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


def test_an_operator_steers_the_service(own_shop, sign_in):
    mandated, page = own_shop.mandated, sign_in(own_shop, "operator")
    first = page.locator("section").first
    expect(first.get_by_role("heading")).to_have_text("Needs a person")
    expect(first).to_contain_text("Should VAT be rounded per line")

    first.get_by_role("link", name="T-2", exact=True).click()
    command(page, "Stop", "Finance will decide first.")
    expect(page.get_by_role("heading", level=1)).to_have_text("T-2 stopped")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text(re.compile("the-operator.*Finance", re.S))

    go(page, "Health")
    command(page, "Pause")
    command(page, "Retry", within=page.get_by_role("listitem").filter(has_text="T-3"))
    command(page, "Dismiss", within=page.get_by_role("listitem").filter(has_text="Lunch"))
    expect(page.get_by_role("heading", name="1 message could not be judged")).to_be_visible()
    command(page, "Reevaluate all")
    assert mandated.phase("T-3") == "queued"
    command(page, "Resume")
    expect(page.get_by_text("All is well.")).to_be_visible()
    eventually(lambda: mandated.phase("T-3") == "awaiting_review")
    assert [row["trigger"] for row in mandated.rows("decisions")[10:]] == ["inbox:9"]

    go(page, "Policy")
    page.get_by_role("link", name="Edit").click()
    editor, simulation = page.get_by_label("The policy, as TOML"), page.locator("#simulation")
    editor.fill(POLICY.replace("mode", "mood"))
    press(page, "Simulate")
    expect(page.get_by_text("did you mean `mode`?")).to_be_visible()
    editor.fill(POLICY.replace("observe", "off"))
    press(page, "Simulate")
    simulation.get_by_label("Reason").fill("Alice has left.")
    editor.fill(POLICY.replace('"alice", ', ""))
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)
    press(page, "Simulate")
    expect(simulation).to_contain_text("2 live Tickets would be told")
    press(page, "Apply")
    expect(page.locator(".story li").first).to_contain_text(re.compile("the-operator.*the panel.*Alice has", re.S))
    assert "would undo" in mandated.apply(POLICY, status=1).err


def test_a_models_card_is_shown_as_text_and_a_stuck_reply_can_be_withdrawn(shop_with_a_past, sign_in):
    page = sign_in(shop_with_a_past, "operator")
    go(page, "Health")
    for words in ("Accepted as T-4", "T-4 is ready"):
        command(page, "Withdraw", "That inbox is closed.", within=page.get_by_role("listitem").filter(has_text=words))
        expect(page.get_by_text(words)).to_have_count(0)
    expect(page.get_by_text("Replies wait")).to_have_count(0)

    page.goto("/tickets/T-4")
    timeline = page.get_by_role("region", name="Timeline")
    timeline.get_by_text("Show the card").click()
    expect(timeline.locator("details[open] blockquote")).to_contain_text('<card>\nthread {"key":"old:1"')
    for words in ("model scripted", "A <u>slow</u> login.", "No <i>link</i> is named.", "That inbox is closed."):
        expect(timeline).to_contain_text(words)
    expect(timeline.locator("i, u, card, blockquote b")).to_have_count(0)


def test_an_analyst_labels_by_keyboard_and_tries_auto(own_shop, sign_in):
    page = sign_in(own_shop, "analyst")
    go(page, "Decisions")
    page.get_by_role("link", name="Would accept").click()
    expect(page.locator(".entry")).to_have_count(3)
    page.get_by_text("Filters").click()
    page.locator("[name=rule]").select_option("slow-pages")
    press(page, "Filter")
    expect(page.locator(".entry")).to_have_count(2)
    assert len(downloaded(page, "Download CSV").read_text().splitlines()) == 3

    go(page, "Label")
    page.get_by_role("link", name="broken-links").click()
    expect(page.locator("blockquote")).to_contain_text("size guide")
    label_with(page, "s")
    expect(page.get_by_text("except what you skipped")).to_be_visible()
    page.get_by_role("link", name="slow-pages").click()
    first = page.locator("blockquote").inner_text()
    label_with(page, "r")
    expect(page.get_by_text("Back to it")).to_be_visible()
    page.keyboard.press("b")
    expect(page.locator("blockquote")).to_have_text(first)
    label_with(page, "w")
    expect(page.get_by_text("is labelled wrong")).to_be_visible()
    label_with(page, "r")
    expect(page.get_by_text("Nothing is left to label here.")).to_be_visible()
    page.get_by_role("link", name="Not matched").click()
    expect(page.locator("blockquote")).to_contain_text("Checkout takes ages")
    label_with(page, "w")
    expect(page.get_by_text("Nothing is left to label here.")).to_be_visible()
    labels = {row["id"]: row["label"] for row in own_shop.mandated.rows("decisions", "--labelled")}
    assert labels == {"D-4": "right", "D-6": "right", "D-8": "wrong", "D-6" if "week" in first else "D-4": "wrong"}

    go(page, "Rules")
    expect(page.get_by_role("row").filter(has_text="slow-pages").first).to_contain_text("50% 9% to 91%")
    expect(page.locator(".chart rect")).to_have_count(3)
    page.get_by_role("link", name="Simulate a change").click()
    page.get_by_label("The policy, as TOML").fill(POLICY.replace("observe", "auto"))
    press(page, "Simulate")
    expect(page.locator("#simulation")).to_contain_text("3 would accept → accept")
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)


def test_a_page_updates_around_what_is_being_typed_and_a_conflict_loses_nothing(shop, sign_in):
    page = sign_in(shop, "operator")
    page.goto("/prompts/team/delivery")
    page.get_by_label("Text").fill("Half a thou")

    shop["operator"].post("/api/prompts/team/delivery", json={"text": "Theirs.", "base": 0})
    refresh(page)

    expect(page.locator("#revisions")).to_contain_text("Revision 1")
    page.keyboard.type("ght")
    press(page, "Save")
    expect(page.get_by_text("is at revision 1, not 0")).to_be_visible()
    asked = []
    page.on("dialog", lambda dialog: (dialog.dismiss(), asked.append(dialog.type)))
    page.get_by_role("link", name="Health").click(no_wait_after=True)
    until(page, lambda: asked)
    press(page, "Sign out")
    until(page, lambda: asked == ["beforeunload", "confirm"])
    expect(page.get_by_label("Text")).to_have_value("Half a thought")
    press(page, "Save my text over it")
    expect(page.locator("#revisions")).to_contain_text("Revision 2 by")
    expect(page.get_by_role("button", name="Save my text over it")).to_be_hidden()
    assert shop.mandated("prompt", "show", "team/delivery").out == "Half a thought\n"


def test_an_override_whose_default_was_updated_can_be_kept_or_dropped(shop, sign_in):
    page = sign_in(shop, "operator")
    go(page, "Prompts")
    page.get_by_role("listitem").filter(has_text="default updated").get_by_role("link").click()

    command(page, "Keep ours")
    expect(page.get_by_text("Default updated.")).to_have_count(0)
    expect(page.get_by_label("Text")).to_have_value("Be brief.\n")
    command(page, "Take the default")
    expect(page.get_by_role("heading", level=1)).to_have_text("team/communication default")


def test_outside_text_stays_text_and_fits_a_phone(shop, sign_in):
    long = "x" * 300
    shop.mandated.ingest(
        message("<i>", f"<i>{long}", "alice", f"@agent {HOSTILE}{long}", url="javascript:alert(3)"),
        message("<u>", f"<u>{long}", f'"><u>{long}', HOSTILE + long, url="javascript:alert(4)"),
    )
    eventually(lambda: shop.mandated.rows("decisions")[11:])
    page = sign_in(shop, "operator", viewport={"width": 360, "height": 740}, color_scheme="dark")
    showing = ("/", "/tickets", "/tickets/T-4", "/decisions", "/why?subject=D-12", "/label?id=D-12")

    for path in (*showing, "/health", "/log", "/rules", "/policy", "/policy/edit", "/prompts", "/why?subject=<img>"):
        page.goto(path)
        expect(page.get_by_role("navigation", name="Sections")).to_be_visible()
        if path in showing:
            expect(page.get_by_role("main")).to_contain_text(HOSTILE.replace("\u202e", "\\u202e"))
        expect(page.locator("#page").locator("img, script, i, u, [href^=javascript]")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_revoking_a_token_ends_its_open_page(shop, sign_in):
    shop.tokens["guest"] = shop.mandated("token", "create", "guest", "--role", "auditor").out.strip()
    page = sign_in(shop, "guest")
    expect(page.get_by_text("alice").first).to_be_visible()

    shop.mandated("token", "revoke", "guest")

    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.get_by_text("alice")).to_have_count(0)


def test_a_late_answer_touches_neither_another_page_nor_another_dialog(own_shop, sign_in):
    page = sign_in(own_shop, "operator")
    go(page, "Health")
    held = hold(page, "**/retry")
    page.get_by_role("listitem").filter(has_text="T-3").get_by_role("button", name="Retry").click()
    page.keyboard.press("Enter")
    press(page, "Cancel")
    page.get_by_role("listitem").filter(has_text="Lunch").get_by_role("button", name="Dismiss").click()
    page.keyboard.type("Not for us")
    until(page, lambda: held)
    held.pop().continue_()
    expect(page.get_by_role("listitem").filter(has_text="T-3")).to_have_count(0)
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("Not for us")

    page.goto("/why?subject=D-7")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("inbox:7")
    held = hold(page, "**/why?subject=D-7")
    page.evaluate("void refresh()")
    until(page, lambda: held)
    late = held[0].fetch()
    page.get_by_label("Subject").fill("D-8")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Answer")).to_contain_text("inbox:8")
    held[0].fulfill(response=late)
    refresh(page)
    expect(page.get_by_role("region", name="Answer")).to_contain_text("inbox:8")


def test_a_page_says_when_it_is_out_of_date(own_shop, sign_in):
    page = sign_in(own_shop, "operator")
    stale = page.locator("#stale")
    page.get_by_text("Should VAT be rounded").select_text()
    own_shop["operator"].post("/api/tickets/T-2/stop")
    refresh(page)
    expect(stale).to_contain_text("updates wait while text is selected")
    assert "Should VAT" in page.evaluate("getSelection().toString()")

    held = hold(page, own_shop.url.rstrip("/") + "/")
    page.evaluate("getSelection().empty(), void refresh()")
    expect(stale).to_contain_text("the service does not answer")
    page.unroute_all()
    for route in held:
        with suppress(Error):  # Some versions of Playwright have let it go on already.
            route.continue_()
    expect(page.get_by_text("Should VAT be rounded")).to_have_count(0)
    expect(stale).to_be_hidden()


def test_two_people_at_once_are_told_of_each_other(own_shop, sign_in):
    page, other = sign_in(own_shop, "operator"), own_shop["analyst"]
    page.get_by_label("Select T-2").check()
    page.get_by_label("Select T-3").check()
    own_shop["operator"].post("/api/tickets/T-1/retry")
    refresh(page)
    press(page, "Stop selected")
    page.keyboard.type("Too late")
    own_shop["operator"].post("/api/tickets/T-3/stop", json={"reason": "Mine."})
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile(r"1 Ticket stopped\. 1 skipped.*T-3 was stopped already.*Mine\.", re.S))
    expect(dialog.get_by_label("Reason")).to_have_value("Too late")

    page.goto("/why?subject=D-5")
    page.get_by_role("link", name="change", exact=True).click()
    expect(page.locator("blockquote")).to_contain_text("size guide")
    other.post("/api/decisions/D-5/label", json={"label": "right"})
    label_with(page, "w")
    expect(page.get_by_role("main")).to_contain_text("labelled right already, by the-analyst")
    page.get_by_role("link", name="Show it again").click()
    expect(page.get_by_text("already")).to_have_count(0)
    label_with(page, "w")
    expect(page.get_by_role("region", name="Answer")).to_be_visible()
    assert own_shop.mandated.rows("decisions", "--labelled")[0]["label"] == "wrong"


def test_a_key_pressed_before_a_message_could_be_read_labels_nothing(shop, sign_in):
    page = sign_in(shop, "analyst")
    page.clock.install(time=0)
    page.clock.pause_at(3_600)
    page.goto("/label")
    expect(page.locator("blockquote")).to_be_visible()
    page.clock.run_for(150)
    page.keyboard.press("r")

    expect(page.get_by_text("too soon")).to_be_visible()
    assert shop.mandated.rows("decisions", "--labelled") == []


def test_a_refresh_does_not_ask_the_forge_again(shop, sign_in):
    page, asked = sign_in(shop, "auditor"), []
    page.goto("/changes/reconcile")
    expect(page.get_by_role("heading", name="The log and the forge")).to_be_visible()
    page.on("request", lambda request: asked.append(request.url))

    refresh(page)

    assert set(asked) == {f"{shop.url}/why"}
