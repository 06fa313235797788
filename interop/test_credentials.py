"""An upstream knows who is calling: by a signed identity, or by each user's own token from a real issuer."""

import json
import random
import re
import struct
import subprocess
import sys
from dataclasses import replace
from math import isfinite

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from orders import LIST
from processes import HERE, PATIENCE, eventually, free_port, listening
from sdk import NEWEST, Sdk, refused, succeeded
from test_console import browser, page

__all__ = ["browser", "page"]

ONE_SDK = pytest.mark.parametrize("sdk", [Sdk("typescript", 2)], ids=str)
ONE_BROWSER = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def notes(cleanup, folder, mode, trusted):
    port = free_port()
    return cleanup.enter_context(listening([sys.executable, HERE / "notes.py", port, mode, trusted], port, cwd=folder))


def start_issuer(cleanup, clients=()):
    port = free_port()
    cleanup.enter_context(listening(["node", HERE / "notes_issuer.ts", port, json.dumps(clients)], port))
    return f"http://127.0.0.1:{port}"


def person(gateway, endpoint, name):
    """The endpoint with a new key of this person's, and that key."""
    key = gateway.cli("keys", "create", f"{name}-laptop", "--owner", name, "--group", "sales").strip()
    return replace(endpoint, headers={"Authorization": f"Bearer {key}"}), key


def caller(client):
    return json.loads(succeeded(client.call("get_caller")))


def follow(page, link, key, name):
    """A person opens their link, proves who they are, and signs in at the upstream's issuer as `name`."""
    page.context.clear_cookies()
    page.goto(link)
    page.fill("[name=key]", key)
    page.keyboard.press("Enter")
    page.click("text=Sign in to main")
    page.fill("[name=name]", name)
    page.keyboard.press("Enter")
    page.wait_for_selector("text=You have connected main")


def odd_values():
    """What two languages are most likely to write differently."""
    rng = random.Random(18)
    doubles = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(300)]
    scaled = [rng.random() * 10.0**power for power in range(-9, 24)]
    texts = [
        "".join(chr(rng.choice([*range(128), 0xE9, 0x2028, 0xFF21, 0x1F600])) for _ in range(6)) for _ in range(50)
    ]
    numbers = [*filter(isfinite, doubles), *scaled, 1e21, 1e-6, 1e-7, -0.0, 100.0, 2**53]
    return {"numbers": numbers, "10": None, "9": [True, {}], **{text: text for text in texts}}


@pytest.mark.parametrize("sdk", [Sdk("python", 2, modern=True), Sdk("typescript", 1)], ids=str)
def test_the_manual_s_verifier_accepts_exactly_the_approved_call(gateway, cleanup, connect, tmp_path):
    public = f"http://127.0.0.1:{gateway.port}"
    url = notes(cleanup, tmp_path, "identity", public)
    client = connect(person(gateway, gateway.serve({"url": url, "identity": "signed"}, public_url=public), "ann")[0])
    assert caller(client).items() >= {"sub": "ann-laptop", "owner": "ann", "groups": ["sales"]}.items()
    gateway.cli("rotate-identity")
    client.start("publish_note", {"note": odd_values()})
    gateway.cli("approvals", "approve", gateway.pending()["id"])
    succeeded(client.finish())

    [verifier] = re.findall(r"```js\n(.*?)```", (HERE.parent / "docs/reference/credentials.md").read_text(), re.S)
    verifier = verifier.replace("https://billing.example.com/mcp", url).replace("https://mcp.example.com", public)
    use = """
        const { token, arguments: args } = JSON.parse((await import("node:fs")).readFileSync(0));
        const calls = [["publish_note", args], ["publish_note", { ...args, more: 1 }], ["delete_note", args]];
        console.log(JSON.stringify(await Promise.all(calls.map((call) => approversOf(token, ...call)))));
    """
    command, sent = ["node", "--input-type=module", "-e", verifier + use], (tmp_path / "published.json").read_bytes()
    assert json.loads(subprocess.check_output(command, input=sent, cwd=HERE, timeout=PATIENCE)) == [
        ["operator"],
        [],
        [],
    ]


@ONE_BROWSER
@pytest.mark.parametrize("sdk", NEWEST, ids=str)
def test_two_users_connect_in_mid_session_and_each_is_themselves(gateway, cleanup, connect, page, tmp_path):
    url = notes(cleanup, tmp_path, "issuer", start_issuer(cleanup))
    endpoint, clients = gateway.serve({"url": url, "oauth": {"per_user": True}}), {}
    for name in ("ann", "bob"):
        own, key = person(gateway, endpoint, name)
        client = clients[name] = connect(own)
        assert list(client.tools) == ["tidegate_connect"]
        follow(page, refused(client.call("tidegate_connect"), "unauthenticated")["connect_url"], key, name)
        assert "get_caller" in [tool["name"] for tool in client.obey(LIST)["tools"]]
    assert {name: caller(client)["sub"] for name, client in clients.items()} == {"ann": "ann", "bob": "bob"}

    first = caller(clients["bob"])["jti"]
    eventually(lambda: caller(clients["bob"])["jti"] != first, "the token to be renewed")
    page.click("text=Disconnect")
    page.wait_for_selector("text=Not connected")
    refused(clients["bob"].call("get_caller"), "unauthenticated")
    assert caller(clients["ann"])["sub"] == "ann"
    assert '"revoked_at_issuer":true' in gateway.cli("log", "--events", "--json")


@pytest.mark.parametrize("sdk", [Sdk("python", 2, modern=True)], ids=str)
def test_url_elicitation_carries_one_call_through_the_sign_in(gateway, cleanup, connect, page, tmp_path):
    url = notes(cleanup, tmp_path, "issuer", start_issuer(cleanup))
    own, key = person(gateway, gateway.serve({"url": url, "oauth": {"per_user": True}}), "ann")
    client = connect(own, elicits=True)
    client.start("get_caller", {})
    question = client.question("elicitation/create")
    client.answer(action="accept")
    follow(page, question["url"], key, "ann")
    assert json.loads(succeeded(client.finish()))["sub"] == "ann"


@ONE_BROWSER
@ONE_SDK
def test_the_issuer_takes_the_gateway_s_private_key_jwt(gateway, cleanup, connect, page, tmp_path):
    private = rsa.generate_private_key(65537, 2048)
    pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (gateway.folder / "client.pem").write_bytes(pem)
    registered = {
        "client_id": "gateway",
        "token_endpoint_auth_method": "private_key_jwt",
        "jwks": {"keys": [RSAAlgorithm.to_jwk(private.public_key(), as_dict=True)]},
        "grant_types": ["authorization_code", "refresh_token"],
        "redirect_uris": [f"http://127.0.0.1:{gateway.port}/account/callback/main"],
    }
    issuer = start_issuer(cleanup, [registered])
    oauth = {"per_user": True, "issuer": issuer, "client_id": "gateway", "private_key": {"file": "client.pem"}}
    upstream = {
        "url": notes(cleanup, tmp_path, "issuer", issuer),
        "oauth": {**oauth, "parameters": {"prompt": "consent"}},
    }
    own, key = person(gateway, gateway.serve(upstream), "ann")
    client = connect(own)
    follow(page, refused(client.call("get_caller"), "unauthenticated")["connect_url"], key, "ann")
    first = caller(client)
    assert (first["sub"], first["client_id"]) == ("ann", "gateway")
    eventually(lambda: caller(client)["jti"] != first["jti"], "the token to be renewed")
