"""A company's day: npm's oidc-provider as its issuer, two replicas on PostgreSQL, real SDKs and a real browser."""

import json
import secrets
import shutil
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from gateway import Gateway
from orders import LIST
from processes import HERE, PATIENCE, eventually, free_port, listening
from sdk import NEWEST, Client, Endpoint, Sdk, refused, succeeded
from test_credentials import notes, start_issuer

# Seconds within which a removed person loses access.
RECHECK = 12
TEAMS = {"ann": "billing", "bob": "support", "cy": "billing-leads", "di": "security", "eve": "support-leads"}
SUBJECTS = {name: f"00u{number}" for number, name in enumerate(TEAMS)}


@dataclass
class Company:
    issuer: str
    # The one URL that every client is given.
    url: str
    console: str
    replicas: list[Gateway]
    browser: Browser
    cleanup: ExitStack

    def page(self) -> Page:
        """A page in a browser profile of its own."""
        return self.cleanup.enter_context(self.browser.new_context()).new_page()

    def connect(self, name: str, sdk: Sdk) -> Client:
        page = self.page()

        def browse(url: str) -> str:
            page.goto(url)
            expect(page.get_by_text("A program on this computer")).to_be_visible()
            page.get_by_role("button", name="Allow and sign in").click()
            sign_in_at_issuer(page, name)
            page.wait_for_url(lambda address: "code=" in address and not address.startswith(self.url[:-4]))
            return page.url

        return Client(self.cleanup, sdk, Endpoint(url=self.url, redirect=f"{self.issuer}/back"), browse=browse)

    def open_console(self, name: str) -> Page:
        return self.sign_in(name, self.console)

    def sign_in(self, name: str, url: str) -> Page:
        page = self.page()
        page.goto(url)
        page.get_by_role("link", name="Sign in with your company account").click()
        sign_in_at_issuer(page, name)
        return page

    def remove(self, name: str) -> None:
        request = urllib.request.Request(f"{self.issuer}/people/{SUBJECTS[name]}", method="DELETE")
        urllib.request.urlopen(request, timeout=PATIENCE).close()


def sign_in_at_issuer(page: Page, name: str) -> None:
    page.get_by_label("Work email").fill(f"{name}@example.com")
    page.get_by_role("button", name="Next").click()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "the story needs chromium on PATH"
    expect.set_options(timeout=1000 * PATIENCE)
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])


@pytest.fixture
def company(postgres: str, browser: Browser, tmp_path: Path, cleanup: ExitStack) -> Company:
    return start_company(postgres, browser, tmp_path, cleanup, {})


def start_company(
    postgres: str, browser: Browser, tmp_path: Path, cleanup: ExitStack, upstreams: dict[str, object]
) -> Company:
    """It has a server for each of two teams, beside `upstreams`."""
    secret = secrets.token_hex()
    replicas = [Gateway(tmp_path / name, cleanup) for name in ("one", "two")]
    ports = [free_port() for _ in range(3)]
    issuer, public, console = (f"http://127.0.0.1:{port}" for port in ports)
    redirects = [f"{public}/oauth/callback", f"{console}/sign-in/callback"]
    setup = {
        "port": ports[0],
        "people": {SUBJECTS[name]: {"email": f"{name}@example.com", "groups": [team]} for name, team in TEAMS.items()},
        "clients": [{"client_id": "tidegate", "client_secret": secret, "redirect_uris": redirects}],
        "balanced": {ports[1]: [it.port for it in replicas], ports[2]: [it.admin_port for it in replicas]},
    }
    cleanup.enter_context(listening(["node", HERE / "story/company.js", json.dumps(setup)], ports[0]))
    for team in ("billing", "support"):
        command = [sys.executable, str(HERE / "story/team.py"), str(port := free_port()), public]
        upstreams[team] = {"url": cleanup.enter_context(listening(command, port)), "identity": "signed"}
    roles = [
        {"role": "approver", "claims": {"groups": "billing-leads"}, "only": {"upstreams": ["billing"]}},
        {"role": "approver", "claims": {"groups": "support-leads"}, "only": {"upstreams": ["support"]}},
        {"role": "auditor", "claims": {"groups": "security"}},
    ]
    sign_in = {"client_id": "tidegate", "client_secret": secret, "recheck": f"{RECHECK}s", "roles": roles}
    settings = {
        "store": postgres,
        "rate_limits": "per_replica",
        "encryption_keys": [secrets.token_hex()],
        "public_url": public,
        "admin_url": console,
        "oauth": {
            "issuer": issuer,
            "owner_claim": "email",
            "authorization_server": True,
            "sign_in": {**sign_in, "parameters": {"prompt": "consent"}},
        },
        "rules": [
            {"name": "billing-only", "groups": ["support"], "upstreams": ["billing"], "hide": True},
            {"name": "support-only", "groups": ["billing"], "upstreams": ["support"], "hide": True},
        ],
    }
    for replica in replicas:
        replica.serve_all(upstreams, keyed=False, **settings)
    return Company(issuer, f"{public}/mcp", console, replicas, browser, cleanup)


def team_tools(client: Client) -> set[str]:
    return {name for name in client.tools if not name.startswith("tidegate_")}


def test_people_connect_approve_audit_and_are_cut_off(company):
    with urllib.request.urlopen(f"{company.issuer}/.well-known/openid-configuration", timeout=PATIENCE) as metadata:
        assert "registration_endpoint" not in json.load(metadata)

    # Two people of different teams connect with one URL, see different tools, and reach a server as themselves.
    ann, bob = company.connect("ann", Sdk("typescript", 2, modern=True)), company.connect("bob", Sdk("python", 1))
    assert team_tools(ann) == {"billing__get_caller", "billing__refund_payment"}
    assert team_tools(bob) == {"support__get_caller", "support__refund_payment"}
    assert succeeded(ann.call("billing__get_caller")) == "ann@example.com"
    assert succeeded(bob.call("support__get_caller")) == "bob@example.com"

    # An irreversible call waits. Its own team's approver sees it, and nobody else can decide it.
    cy, di, eve = (company.open_console(name) for name in ("cy", "di", "eve"))
    expect(company.open_console("ann").get_by_role("alert")).to_contain_text("no role for ann@example.com")
    ann.start("billing__refund_payment", {"payment": "p_77"})
    approval = f"/approvals/{company.replicas[0].pending()['id']}"
    for page, status in [(di, 403), (eve, 404)]:
        assert send_form(page, approval, answer="approve") == status
    expect(eve.get_by_text("Nothing is waiting")).to_be_visible()
    expect(cy.get_by_role("article")).to_contain_text("ann@example.com")
    cy.get_by_role("button", name="Approve once").click()
    # Tokens last only seconds here. If ann's has expired during the wait, her retry takes up the same approval.
    result = ann.finish()
    if result.get("isError"):
        refused(result, "unauthenticated")
        result = ann.call("billing__refund_payment", payment="p_77")
    assert succeeded(result) == "ann@example.com refunded p_77, approved by cy@example.com"

    # The auditor finds that call by its owner's address, and can change nothing.
    di.get_by_role("link", name="Calls", exact=True).click()
    di.get_by_label("Person").fill("ann@example.com")
    di.keyboard.press("Enter")
    di.wait_for_url("**/calls?*ann%40example.com*")
    expect(di.get_by_role("main")).not_to_contain_text("bob@example.com")
    di.get_by_role("link", name="refund_payment").first.click()
    expect(di.get_by_role("main")).to_contain_text("cy@example.com")
    for path in ["/freeze", "/keys", "/tools/accept?upstream=billing&tool=get_caller&digest=0"]:
        assert send_form(di, path, name="mine", role="admin") == 403
    assert company.replicas[1].rows("keys", "list") == []

    # People who are removed at the issuer are cut off, and the others' clients renew their tokens unseen.
    company.remove("ann")
    company.remove("cy")
    time.sleep(RECHECK)
    ann.start("billing__get_caller", {})
    assert ann.asks_to_sign_in()
    cy.reload()
    expect(cy.get_by_role("heading", name="Sign in")).to_be_visible()
    assert succeeded(bob.call("support__get_caller")) == "bob@example.com"
    eventually(lambda: {"ann@example.com", "cy@example.com"} <= ended(company.replicas[1]), "both ends in the log")


def test_a_person_with_no_role_connects_their_own_account_and_no_other(postgres, browser, tmp_path, cleanup):
    upstream = {"url": notes(cleanup, tmp_path, "issuer", start_issuer(cleanup)), "oauth": {"per_user": True}}
    company = start_company(postgres, browser, tmp_path, cleanup, {"notes": upstream})
    ann = company.connect("ann", Sdk("typescript", 2, modern=True))
    link = refused(ann.call("notes__tidegate_connect"), "unauthenticated")["connect_url"]
    expect(company.sign_in("bob", link).get_by_role("alert")).to_contain_text("not made for bob@example.com")

    page = company.sign_in("ann", link)
    page.get_by_role("button", name="Sign in to notes").click()
    page.fill("[name=name]", "ann-at-notes")
    page.keyboard.press("Enter")
    expect(page.get_by_text("You have connected notes")).to_be_visible()
    ann.obey(LIST)
    assert json.loads(succeeded(ann.call("notes__get_caller")))["sub"] == "ann-at-notes"

    page.get_by_role("link", name="Clients").click()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("No client has a sign-in")).to_be_visible()
    eventually(lambda: "ann@example.com" in ended(company.replicas[0]), "the end in the log")


@pytest.mark.parametrize("sdk", NEWEST, ids=str)
def test_each_sdk_signs_in_with_only_the_url_and_renews_its_token(company, sdk):
    client = company.connect("bob", sdk)
    assert succeeded(client.call("support__get_caller")) == "bob@example.com"
    time.sleep(RECHECK)
    assert succeeded(client.call("support__get_caller")) == "bob@example.com"


def send_form(page: Page, path: str, **fields: str) -> int:
    """The status of a form that the page's session sends, though the page offers no such form."""
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    script = """([path, fields]) => {
        const body = new URLSearchParams({ ...fields, token: document.querySelector("[name=token]").value });
        return fetch(document.body.dataset.base + path, { method: "POST", body }).then((answer) => answer.status);
    }"""
    return int(page.evaluate(script, [path, fields]))


def ended(gateway: Gateway) -> set[str]:
    return {row["actor"] for row in gateway.rows("log", "--events") if row.get("event") == "sign_in_ended"}
