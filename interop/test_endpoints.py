"""Six real servers at one URL, for every SDK, and what idle clients cost the upstreams."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

import pytest

from processes import TOOLS, eventually
from published import NODE, PYTHON2
from sdk import NEWEST, READING_TOOL, Endpoint, succeeded


@pytest.fixture
def six(studio, folder):
    """Servers of both eras and both SDK languages, on stdio and on HTTP."""
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    (folder / "tide.txt").write_text("Grüße 🌊")
    commands = {
        "everything": ["mcp-server-everything"],
        "files": ["mcp-server-filesystem", folder],
        "git": [TOOLS / "python2/bin/mcp-server-git", "--repository", folder],
        "memory": [NODE / "mcp-server-memory"],
        "time": [PYTHON2 / "mcp-server-time", "--local-timezone", "UTC"],
    }
    upstreams: dict[str, dict[str, object]] = {
        name: {"command": [str(word) for word in command]} for name, command in commands.items()
    }
    upstreams["memory"]["env"] = {"MEMORY_FILE_PATH": str(folder.parent / "memory.jsonl")}
    return {**upstreams, "studio": studio}


def list_until_all_are_there(client, upstreams):
    """On a busy machine some servers take longer to start than a first list waits."""

    def listed():
        names = [tool["name"] for tool in client.obey({"list": "tools"})["tools"]]
        return {name.split("__")[0] for name in names if not name.startswith(READING_TOOL)} == set(upstreams)

    eventually(listed, "every upstream to be listed")


def use_all_six(client, folder):
    assert "3" in succeeded(client.call("everything__get-sum", a=1, b=2))
    assert succeeded(client.call("files__read_text_file", path=str(folder / "tide.txt"))) == "Grüße 🌊"
    assert "tide.txt" in succeeded(client.call("git__git_status", repo_path=str(folder)))
    entity = {"name": "Tide", "entityType": "fact", "observations": ["rises"]}
    succeeded(client.call("memory__create_entities", entities=[entity]))
    assert "rises" in succeeded(client.call("memory__read_graph"))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert "21:00" in succeeded(client.call("time__convert_time", time="12:00", **zones))
    succeeded(client.call("studio__get_publish_count", video="none"))


def test_every_sdk_uses_six_servers_at_one_url(gateway, six, connect, folder):
    endpoint = gateway.serve_all(six, classify={"write": ["trigger-*"]})
    client = connect(endpoint, elicits=True)
    list_until_all_are_there(client, six)
    use_all_six(client, folder)

    assert "everything__simple-prompt" in [prompt["name"] for prompt in client.obey({"list": "prompts"})["prompts"]]
    listed = [it["uri"] for it in client.obey({"list": "resources"})["resources"] if it["uri"].startswith("demo:")]
    blocks = client.call("everything__get-resource-links")["content"]
    for uri in [listed[0], next(block["uri"] for block in blocks if block["type"] == "resource_link")]:
        assert client.obey({"read": uri})["contents"][0]["uri"] == uri

    client.start("everything__trigger-long-running-operation", {"duration": 1, "steps": 4}, progress=True)
    succeeded(client.finish())
    assert client.progress[:3] == [1, 2, 3]

    client.start("everything__trigger-elicitation-request", {})
    assert client.question("elicitation/create")["message"].startswith("[everything] ")
    client.answer(action="accept", content={"name": "Ada Lovelace"})
    assert "Ada Lovelace" in succeeded(client.finish())

    called = {(row["upstream"], row["tool"]) for row in gateway.rows("log", "--method", "tools/call")}
    assert {upstream for upstream, _ in called} == set(six)
    assert ("git", "git_status") in called


@pytest.mark.parametrize("sdk", [NEWEST[0], NEWEST[-1]], ids=str)
def test_run_serves_six_servers_on_stdio(gateway, six, connect, folder):
    config = gateway.folder / "six.yaml"
    config.write_text(json.dumps({"upstreams": six}))
    client = connect(gateway.run("-c", config))
    list_until_all_are_there(client, six)
    use_all_six(client, folder)


@pytest.mark.parametrize("sdk", NEWEST, ids=str)
def test_every_sdk_finds_a_tool_and_calls_it(gateway, six, connect, folder):
    two = {name: six[name] for name in ["files", "studio"]}
    endpoint = gateway.serve_all(two, endpoints={"all": {"search": True}})
    client = connect(Endpoint(url=f"{endpoint.url}/all", headers=endpoint.headers))

    def found():
        result = client.call("tidegate_find_tools", query="read the text of a file")["structuredContent"]
        return [tool for tool in result["tools"] if tool["tool"] == "read_text_file"]

    [tool] = eventually(found, "the tool to be found")
    result = client.call(tool["call_with"], name=tool["name"], arguments={"path": str(folder / "tide.txt")})
    assert succeeded(result) == "Grüße 🌊"


class Idler:
    """A legacy client that does what the SDKs do on connecting: the handshake, a list and a standing stream."""

    def __init__(self, endpoint):
        self.connection = http.client.HTTPConnection(urlsplit(endpoint.url).netloc, timeout=30)
        self.headers = {**endpoint.headers, "Content-Type": "application/json", "Accept": "*/*"}
        opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "idle", "version": "1"}}
        self.post("initialize", id=1, params=opening)
        self.post("notifications/initialized")
        self.tools = json.loads(self.post("tools/list", id=2))["result"]["tools"]
        self.connection.request("GET", "/mcp", headers=self.headers)
        self.stream = self.connection.getresponse()
        assert self.stream.status == 200

    def post(self, method, **rest):
        self.connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", "method": method, **rest}), self.headers)
        response = self.connection.getresponse()
        if session := response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return response.read()


def test_500_idle_clients_on_ten_upstreams_open_no_upstream_session(gateway, studio, cleanup):
    upstreams = {f"studio{number}": studio for number in range(10)}
    endpoint = gateway.serve_all(upstreams, plans={"default": {"rate": "10000/s", "streams": 1000}})

    def idler():
        client = Idler(endpoint)
        cleanup.callback(client.connection.close)
        return client

    def sessions():
        return [row for row in gateway.rows("log", "--method", "initialize") if row["upstream"] != "*"]

    eventually(lambda: len({tool["name"].split("__")[0] for tool in idler().tools}) == 11, "all ten to be listed")
    for_listing = len(sessions())
    assert for_listing == 10
    clients = [idler() for _ in range(500)]
    assert all(client.tools == clients[0].tools for client in clients)
    assert len(sessions()) == for_listing
