"""A capture stands in for the server that it was taken from."""

import pytest

from processes import TIDEGATE, free_port, listening
from sdk import Endpoint, text


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_mock_gives_the_results_that_were_captured(gateway, studio, connect, cleanup, video, transport):
    def session(client):
        return [
            client.call("get_publish_count", video=video),
            client.call("publish_video", video=video),
            client.call("get_publish_count", video=video),
            client.call("get_transcript", lines=100),
        ]

    live = connect(gateway.serve(studio, "--capture", default="allow", results={"read_more": False}))
    captured = session(live)
    assert [text(result) for result in captured[:3]] == ["0", f"published {video}", "1"]
    live.close()
    gateway.stop()
    capture = gateway.folder / "capture.jsonl"
    gateway.cli("log", "export", "--output", capture)

    if transport == "stdio":
        endpoint = gateway.stdio(["mock", capture, "--stdio"])
    else:
        port = free_port()
        server = listening([TIDEGATE, "mock", capture, "--listen", port], port, env=gateway.env)
        endpoint = Endpoint(url=cleanup.enter_context(server))
    mocked = connect(endpoint)
    assert mocked.tools == live.tools
    assert session(mocked) == captured

    unrecorded = mocked.call("get_transcript", lines=101)
    assert unrecorded["isError"] and "100" in text(unrecorded)
