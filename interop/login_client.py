"""Tidegate as the conformance suite's client: a user who runs `tidegate login` when a refusal says so."""

import json
import os
import sys
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gateway import Gateway
from orders import MODERN
from processes import PATIENCE

MOST_LOGINS = 3
CLIENT_DOCUMENT = "https://conformance-test.local/client-metadata.json"


def login(gateway: Gateway, upstream: str) -> None:
    gateway.env["BROWSER"] = "curl --silent --location"
    gateway.cli("login", upstream)


def oauth_settings(url: str, folder: Path) -> dict[str, Any]:
    """What an operator would have been given for this scenario."""
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if scenario == "auth/basic-cimd":
        return {"client_id": CLIENT_DOCUMENT}
    if not context.keys() & {"client_secret", "private_key_pem"}:
        return {}
    with urllib.request.urlopen(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as response:
        [issuer] = json.load(response)["authorization_servers"]
    grant = "client_credentials" if "client-credentials" in scenario else "login"
    settings = {"grant": grant, "issuer": issuer, "client_id": context["client_id"]}
    if "client_secret" in context:
        return {**settings, "client_secret": context["client_secret"]}
    (folder / "client.pem").write_text(context["private_key_pem"])
    return {**settings, "private_key": {"file": "client.pem"}}


def post(url: str, version: str, method: str, params: dict[str, Any]) -> str:
    headers = {"content-type": "application/json", "mcp-protocol-version": version}
    if version == MODERN:
        meta = {"protocolVersion": version, "clientCapabilities": {}, "clientInfo": {"name": "interop", "version": "1"}}
        params = {**params, "_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
        headers |= {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=PATIENCE) as response:
        return str(response.read().decode())


def main(url: str, gateway: Gateway) -> None:
    upstream = {"url": url, "transport": "http", "oauth": oauth_settings(url, gateway.folder)}
    endpoint = gateway.serve(upstream, auth="none", default="allow").url
    assert endpoint
    version, logins = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"], 0
    for method, params in [("tools/list", {}), ("tools/call", {"name": "test-tool", "arguments": {}})]:
        while "tidegate login main" in (reply := post(endpoint, version, method, params)) and logins < MOST_LOGINS:
            logins += 1
            login(gateway, "main")
        assert '"result"' in reply and "dev.tidegate/refusal" not in reply, reply


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        main(sys.argv[1], Gateway(Path(folder) / "gateway", cleanup))
