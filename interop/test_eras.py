"""Each SDK against real servers of the other era, with questions in mid-call."""

import subprocess
import sys

import pytest

from orders import MODERN
from processes import HERE, free_port, listening
from sdk import SDKS, Endpoint, succeeded

SETTINGS = {"rules": [{"name": "everything", "action": "allow"}], "endpoints": {"all": {"upstreams": ["main"]}}}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Ebb"}, "model": "none"}


@pytest.fixture(scope="module")
def servers():
    """The URL of a server of each era."""
    ports = {"legacy": free_port(), "modern": free_port()}
    legacy, modern = (
        listening([sys.executable, HERE / "one_era.py", port, era], port, stderr=subprocess.DEVNULL)
        for era, port in ports.items()
    )
    with legacy as legacy_url, modern as modern_url:
        yield {"legacy": legacy_url, "modern": modern_url}


@pytest.mark.parametrize("path", ["main", "all"])
def test_a_server_of_the_other_era_can_ask_the_client(gateway, connect, sdk, servers, path):
    served = gateway.serve({"url": servers["legacy" if sdk.modern else "modern"]}, **SETTINGS)
    client = connect(Endpoint(url=f"{served.url}/{path}", headers=served.headers), elicits=True, roots=("file:///a",))
    # At the upstream's own path, a client of both eras falls back.
    assert (client.version == MODERN) == (sdk.modern and path == "all")
    prefix = "main__" if path == "all" else ""

    client.start(f"{prefix}test_input_required_result_multi_round", {})
    for content in [{"name": "Ada"}, {"color": "teal"}]:
        client.question("elicitation/create")
        client.answer(action="accept", content=content)
    assert succeeded(client.finish()) == "Ada likes teal."

    client.start(f"{prefix}test_input_required_result_sampling", {})
    client.question("sampling/createMessage")
    client.answer(**SAMPLED)
    assert succeeded(client.finish()) == "Model said: Ebb"
    assert succeeded(client.call(f"{prefix}test_input_required_result_list_roots")) == "Client exposed 1 root(s)."

    client.start(f"{prefix}test_tool_with_progress", {}, progress=True)
    succeeded(client.finish())
    assert client.progress[:2] == [0, 50]


@pytest.mark.parametrize("sdk", [sdk for sdk in SDKS if sdk.modern], ids=str)
def test_a_legacy_child_can_ask_a_modern_client(gateway, connect):
    served = gateway.serve({"command": ["mcp-server-everything"]}, **SETTINGS)
    client = connect(Endpoint(url=f"{served.url}/all", headers=served.headers), elicits=True)
    assert client.version == MODERN
    assert "tide" in succeeded(client.call("main__echo", message="tide"))
    client.start("main__trigger-elicitation-request", {})
    client.question("elicitation/create")
    client.answer(action="accept", content={"name": "Ada"})
    assert "Ada" in succeeded(client.finish())
