"""A person in a real browser decides what a real SDK client is waiting for."""

import shutil
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from processes import PATIENCE
from sdk import Sdk, refused, succeeded, text

pytestmark = pytest.mark.parametrize("sdk", [Sdk("typescript", 2)], ids=str)

MARKUP = "</dd><img src=x onerror=\"document.title='broken'\"><script>document.title='broken'</script>"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "the console's tests need chromium on PATH"
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page that fails its test if a script throws or the content security policy blocks anything."""
    faults: list[str] = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: faults.append(line.text) if "Content Security" in line.text else None)
        yield page
    assert not faults


def sign_in(page: Page, gateway, path: str = "/") -> None:
    page.goto(gateway.admin + path)
    page.get_by_label("key").fill(gateway.cli("keys", "create", "ada", "--role", "approver").strip())
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_a_request_arrives_with_no_reload_as_text_and_a_click_releases_it(gateway, studio, connect, page, video):
    client = connect(gateway.serve(studio))
    sign_in(page, gateway)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    loads: list[Page] = []
    page.on("load", lambda loaded: loads.append(loaded))

    name = f"{video}{MARKUP}\u202egpj.exe"
    client.start("publish_video", {"video": name})
    request = page.get_by_role("article")
    expect(request.locator("dd")).to_have_text(f"{video}{MARKUP}U+202Egpj.exe")
    expect(page).to_have_title("(1) Inbox · Tidegate")
    assert not loads and request.locator("img, script").count() == 0

    request.get_by_role("button", name="Approve once").click()
    assert succeeded(client.finish()) == f"published {name}"
    expect(page.get_by_role("status")).to_contain_text("Approved by ada")

    page.get_by_role("link", name="Calls", exact=True).click()
    expect(page.get_by_role("link", name="publish_video")).to_be_visible()
    client.call("get_publish_count", video=video)
    expect(page.get_by_role("link", name="get_publish_count")).to_be_visible()


def test_a_reason_being_typed_survives_the_arrival_of_another_request(gateway, studio, connect, page, video):
    endpoint = gateway.serve(studio)
    first, second = connect(endpoint), connect(endpoint)
    first.start("publish_video", {"video": video})
    sign_in(page, gateway)
    page.get_by_label("Reason for denying").fill("Not before")
    second.start("delete_channel", {})
    expect(page.get_by_role("article")).to_have_count(2)
    page.keyboard.type(" Monday\n")
    result = first.finish()
    refused(result, "declined")
    assert "Not before Monday" in text(result)


def test_a_phone_without_script_can_decide(gateway, studio, connect, browser, video):
    client = connect(gateway.serve(studio))
    client.start("publish_video", {"video": video})
    with browser.new_context(java_script_enabled=False, viewport={"width": 360, "height": 640}) as context:
        page = context.new_page()
        sign_in(page, gateway, f"/approvals/{gateway.pending()['id']}")
        approve = page.get_by_role("button", name="Approve once")
        expect(approve).to_be_in_viewport(ratio=1)
        approve.click()
        assert succeeded(client.finish()) == f"published {video}"


def test_a_link_signs_in_once_and_no_other_local_server_sees_the_session(gateway, studio, sdk, page, browser):
    gateway.serve(studio)
    link = gateway.cli("console").strip()
    page.goto(link)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert not [entry for entry in history if "link=" in entry["url"]]

    seen: list[str] = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            seen.append(str(self.headers))
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        Thread(target=neighbour.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate("url => { location = url }", f"http://127.0.0.1:{neighbour.server_port}/s/")
        neighbour.shutdown()
    assert seen and not [headers for headers in seen if "tidegate" in headers]
    assert f"Referer: {gateway.admin}/\n" in seen[0]

    page.goto(f"{gateway.admin}/keys")
    expect(page.get_by_role("heading", name="New key")).to_be_visible()
    with browser.new_context() as context:
        stranger = context.new_page()
        stranger.goto(link)
        expect(stranger.get_by_role("alert")).to_contain_text("already used")
