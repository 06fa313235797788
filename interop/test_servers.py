"""The reference stdio servers, through `serve` and through `run`."""

import json
import subprocess

import pytest

from processes import TOOLS
from sdk import SDKS, accepted, refused, succeeded


# These clients meet every server as they would out of the box, which leaves out Python 2 held to the legacy era.
@pytest.fixture(params=[sdk for sdk in SDKS if sdk.major == 1 or sdk.modern], ids=str)
def sdk(request):
    return request.param


@pytest.fixture(params=["serve", "run"])
def front(request, gateway):
    """Puts the gateway in front of a command. Settings are keys of tidegate.yaml."""

    def serve(*command, **settings):
        return gateway.serve({"command": [str(word) for word in command]}, **settings)

    def run(*command, **settings):
        policy = gateway.folder / "policy.yaml"
        policy.write_text(json.dumps(settings))
        return gateway.stdio(["run", *(["-c", policy] if settings else []), "--", *command])

    return serve if request.param == "serve" else run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_the_pages_of_a_2_mib_file_rejoin(front, connect, folder):
    original = "".join(f'{line:07}\t"Grüße" \\ 🎬 {"x" * 37}\r\n' for line in range(32 * 1024))
    assert len(original.encode()) == 2 << 20
    (folder / "big.txt").write_bytes(original.encode())
    client = connect(front("mcp-server-filesystem", folder))
    assert "tidegate_read_result" in client.tools

    cut = client.call("read_text_file", path=str(folder / "big.txt"))
    assert len(succeeded(cut).encode()) <= 32 * 1024
    result_id = cut["_meta"]["dev.tidegate/truncated"]["result_id"]
    assert result_id in cut["structuredContent"]["content"]

    pages = []
    position: dict[str, str] = {}
    for _ in range(200):
        page = client.call("tidegate_read_result", result_id=result_id, **position)
        assert len(succeeded(page).encode()) <= 32 * 1024
        pages.append(page["content"][1]["text"])
        if not page["_meta"]["dev.tidegate/page"]["has_more"]:
            break
        position = {"cursor": page["_meta"]["dev.tidegate/page"]["next_cursor"]}
    rejoined = "".join(pages) == original
    assert rejoined


def test_write_file_waits_for_a_human_with_no_policy_written(gateway, front, connect, folder):
    client = connect(front("mcp-server-filesystem", folder))
    note = folder / "note.txt"

    client.start("write_file", {"path": str(note), "content": "unwanted"})
    gateway.cli("approvals", "deny", gateway.pending()["id"])
    refused(client.finish(), "declined")

    client.start("write_file", {"path": str(note), "content": "wanted"})
    approval = gateway.pending()
    assert not note.exists()
    gateway.cli("approvals", "approve", approval["id"])
    succeeded(client.finish())
    assert note.read_text() == "wanted"


def test_run_confirms_write_file_in_a_client_that_can_elicit(gateway, connect, folder):
    client = connect(gateway.stdio(["run", "--", "mcp-server-filesystem", folder]), elicits=True)
    note = folder / "note.txt"
    client.start("write_file", {"path": str(note), "content": "wanted"})
    question = client.question("elicitation/create")
    assert not note.exists()
    client.answer(**accepted(question))
    succeeded(client.finish())
    assert note.read_text() == "wanted"


def test_git_reads_and_stages(front, connect, folder):
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    (folder / "new.txt").write_text("a fresh line\n")
    client = connect(front(TOOLS / "python2/bin/mcp-server-git", "--repository", folder))
    assert "new.txt" in succeeded(client.call("git_status", repo_path=str(folder)))
    succeeded(client.call("git_add", repo_path=str(folder), files=["new.txt"]))
    assert "+a fresh line" in succeeded(client.call("git_diff_staged", repo_path=str(folder)))


def test_progress_sampling_roots_and_elicitation_reach_the_client(front, connect, folder):
    # Left alone, a tool that triggers something in the open world would wait for approval first.
    endpoint = front("mcp-server-everything", classify={"write": ["trigger-*"]})
    client = connect(endpoint, elicits=True, roots=(folder.as_uri(),))

    client.start("trigger-long-running-operation", {"duration": 1, "steps": 4}, progress=True)
    succeeded(client.finish())
    # An SDK may drop the last notification when the result comes in the same read.
    assert client.progress in ([1, 2, 3], [1, 2, 3, 4])

    assert folder.as_uri() in succeeded(client.call("get-roots-list"))

    client.start("trigger-sampling-request", {"prompt": "Name a tide."})
    assert "Name a tide." in str(client.question("sampling/createMessage")["messages"])
    client.answer(role="assistant", model="none", content={"type": "text", "text": "Neap."})
    assert "Neap." in succeeded(client.finish())

    client.start("trigger-elicitation-request", {})
    assert "name" in client.question("elicitation/create")["requestedSchema"]["properties"]
    client.answer(action="accept", content={"name": "Ada Lovelace"})
    assert "Ada Lovelace" in succeeded(client.finish())
