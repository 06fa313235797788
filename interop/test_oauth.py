"""OAuth with real peers: SDKs signing in to the gateway, and the gateway signing in to servers."""

import json
import subprocess
import sys
from threading import Thread

import httpx2
import pytest

from gateway import Gateway
from issuer import Issuer
from login_client import login
from orders import MODERN
from processes import HERE, PATIENCE
from sdk import SDKS, Client, Endpoint, Sdk

SKIPPED = {
    "auth/dpop": "only bearer tokens are sent",
    "auth/dpop-nonce": "only bearer tokens are sent",
    "auth/enterprise-managed-authorization": "it exchanges the caller's identity, which never goes upstream",
    "auth/wif-jwt-bearer": "the JWT bearer grant is not offered",
}


def scenarios():
    """Each authorization scenario of the suite, at the newest revision that has it."""
    for line in subprocess.check_output(["conformance", "list", "--client"], text=True).splitlines():
        if line.startswith("  - auth/"):
            name, revisions = line.split()[1:]
            revision = revisions.strip("[]").split(",")[-1].replace("extension", MODERN)
            marks = [pytest.mark.skip(reason=SKIPPED[name])] if name in SKIPPED else []
            yield pytest.param(name, revision, id=name.removeprefix("auth/"), marks=marks)


@pytest.fixture
def protected(gateway, studio):
    """The URL of a gateway that takes a local issuer's tokens."""
    with Issuer() as issuer:
        Thread(target=issuer.serve_forever, daemon=True).start()
        oauth = {"issuer": issuer.url, "scopes": ["mcp"]}
        yield f"{gateway.serve(studio, public_url=f'http://127.0.0.1:{gateway.port}', oauth=oauth).url}/main"
        issuer.shutdown()


def follow(url: str) -> str:
    """Where the issuer, which signs everyone in unasked, sends a browser."""
    return httpx2.get(url, trust_env=False).headers["location"]


@pytest.mark.parametrize("sdk", [Sdk("typescript", 1), Sdk("typescript", 2, modern=True)], ids=str)
def test_an_sdk_signs_in_knowing_only_the_url(gateway, protected, sdk, cleanup):
    # Nothing is sent to the redirect: the code is read off it.
    client = Client(cleanup, sdk, Endpoint(url=protected, redirect="http://127.0.0.1/callback"), browse=follow)
    assert "delete_channel" in client.tools
    assert {row["key"] for row in gateway.rows("log") if row["method"] == "tools/list"} == {"jwt:ann"}


def test_a_login_serves_run(gateway, protected, tmp_path, cleanup):
    laptop = Gateway(tmp_path / "laptop", cleanup)
    login(laptop, protected)
    assert "delete_channel" in Client(cleanup, SDKS[0], laptop.stdio(["run", "--upstream", protected])).tools
    assert {row["key"] for row in gateway.rows("log") if row["method"] == "tools/list"} == {"jwt:ann"}


@pytest.mark.parametrize(("scenario", "revision"), list(scenarios()))
def test_the_conformance_suite_s_authorization_scenario(scenario, revision, tmp_path):
    command = ["conformance", "client", "--command", f"{sys.executable} {HERE / 'login_client.py'}", "--force"]
    options = ["--scenario", scenario, "--spec-version", revision, "--timeout", f"{PATIENCE}000", "-o", str(tmp_path)]
    run = subprocess.run([*command, *options], capture_output=True, text=True, timeout=2 * PATIENCE, check=False)
    statuses = {check["status"] for path in tmp_path.rglob("checks.json") for check in json.loads(path.read_text())}
    assert run.returncode == 0 and statuses - {"INFO"} == {"SUCCESS"}, run.stdout + run.stderr
