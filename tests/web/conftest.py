import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.shop import copied, open_shop, stock, with_a_past

_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    return stock(tmp_path_factory.mktemp("stocked"))


@pytest.fixture(scope="module")
def shop(stocked, tmp_path_factory):
    """One for a whole module, so its tests leave alone what the others look at."""
    with open_shop(copied(stocked, tmp_path_factory.mktemp("shop"))) as opened:
        yield opened


@pytest.fixture
def own_shop(stocked, tmp_path):
    with open_shop(copied(stocked, tmp_path)) as opened:
        yield opened


@pytest.fixture(scope="session")
def stocked_with_a_past(stocked, tmp_path_factory):
    return with_a_past(copied(stocked, tmp_path_factory.mktemp("past")))


@pytest.fixture
def shop_with_a_past(stocked_with_a_past, tmp_path):
    with open_shop(copied(stocked_with_a_past, tmp_path)) as opened:
        yield opened


# The shops are stocked first: while Playwright is open, `run` cannot start an event loop.
@pytest.fixture(scope="module")
def browser(stocked_with_a_past):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as chromium:
        yield chromium


@pytest.fixture
def sign_in(browser):
    """Gives a page that is signed in. No script may fail, break the content policy, or ask anything of another host."""
    faults = []

    def signed_in(shop, role, **options):
        context = stack.enter_context(browser.new_context(base_url=shop.url, **options))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: shop.url in asked.url or faults.append(asked.url))
        page.goto("/")
        page.get_by_label("Token").fill(shop.tokens[role])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Tickets", exact=True)).to_be_visible()
        return page

    with ExitStack() as stack:
        yield signed_in
    assert faults == []
