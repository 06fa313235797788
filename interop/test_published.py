"""Published servers show the same lists and results through `serve` and `run` as directly.

None of them reaches another host when it starts, given the settings here, and nor does any tool that is called.
"""

import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from differential import FRAMEWORKS, ROUTES, Visitor, failed, losses, routes, side_by_side
from orders import LIST, Json, call
from processes import TOOLS
from published import NODE, PYTHON1, PYTHON2
from sdk import NEWEST


@dataclass
class Server:
    """In all of these, FOLDER stands for the test's folder, and VISIT for a name that no other connection has."""

    command: list[str | Path]
    calls: list[Json] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # How the names start of the tools that a pack always denies, and that `run` therefore does not list.
    denied: tuple[str, ...] = ()


SERVERS = {
    "aws-documentation": Server([PYTHON2 / "awslabs.aws-documentation-mcp-server"]),
    "brave-search": Server([NODE / "brave-search-mcp-server"], env={"BRAVE_API_KEY": "unused"}),
    "calculator": Server([PYTHON1 / "mcp-server-calculator"], [call("calculate", expression="2 ** 70")]),
    "chrome-devtools": Server(
        [NODE / "chrome-devtools-mcp", "--no-usage-statistics", "--no-performance-crux"],
        env={"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"},
    ),
    "context7": Server([NODE / "context7-mcp"], env={"OTEL_SDK_DISABLED": "true"}),
    "duckduckgo": Server([PYTHON2 / "duckduckgo-mcp-server"]),
    "eslint": Server([NODE / "mcp"], [call("lint-files", filePaths=["FOLDER/tide.js"])]),
    "everything": Server(
        ["mcp-server-everything"],
        [call("get-sum", a=0.1, b=2), call("get-tiny-image"), call("get-resource-links")],
    ),
    "excel": Server(
        [PYTHON2 / "excel-mcp-server", "stdio"],
        [call("list_workbooks", directory="FOLDER")],
    ),
    "fetch": Server([PYTHON2 / "mcp-server-fetch"]),
    "filesystem": Server(
        ["mcp-server-filesystem", "FOLDER"],
        [call("read_text_file", path="FOLDER/tide.js"), call("search_files", path="FOLDER", pattern="*.js")],
    ),
    "git": Server(
        [TOOLS / "python2/bin/mcp-server-git", "--repository", "FOLDER"],
        [call("git_status", repo_path="FOLDER"), call("git_diff_staged", repo_path="FOLDER")],
    ),
    "github": Server([NODE / "mcp-server-github"]),
    "memory": Server(
        [NODE / "mcp-server-memory"],
        [
            call("create_entities", entities=[{"name": "Tide", "entityType": "fact", "observations": ["Grüße 🌊"]}]),
            call("read_graph"),
        ],
        env={"MEMORY_FILE_PATH": "FOLDER-VISIT.jsonl"},
    ),
    "notion": Server([NODE / "notion-mcp-server"]),
    "pdf": Server([NODE / "mcp-pdf-server", "--stdio", "FOLDER"], [call("list_pdfs")]),
    "playwright": Server([NODE / "playwright-mcp", "--headless"], denied=("browser_run_code",)),
    "sequential-thinking": Server(
        [NODE / "mcp-server-sequential-thinking"],
        [call("sequentialthinking", thought="Begin.", thoughtNumber=1, totalThoughts=1, nextThoughtNeeded=False)],
    ),
    "sqlite": Server(
        [PYTHON1 / "mcp-server-sqlite", "--db-path", "FOLDER/tides.db"],
        [call("list_tables"), call("read_query", query="SELECT * FROM tides")],
    ),
    "tavily": Server([NODE / "tavily-mcp"], env={"TAVILY_API_KEY": "unused"}),
    "time": Server(
        [PYTHON2 / "mcp-server-time", "--local-timezone", "UTC"],
        [call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")],
    ),
}


@pytest.fixture(scope="module")
def visitors():
    with ExitStack() as stack:
        yield [Visitor(stack, sdk) for sdk in NEWEST] + [Visitor(stack, framework) for framework in FRAMEWORKS]


@pytest.fixture
def project(folder):
    (folder / "tide.js").write_text("const tide = 'Grüße 🌊'\n")
    (folder / "eslint.config.mjs").write_text('export default [{ rules: { "no-unused-vars": "error" } }];\n')
    with closing(sqlite3.connect(folder / "tides.db")) as database:
        database.executescript("CREATE TABLE tides (port, height); INSERT INTO tides VALUES ('Brest', 7.1);")
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    subprocess.run(["git", "add", "tide.js"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", SERVERS)
def test_a_published_server_works_through_the_gateway_as_it_does_directly(gateway, visitors, project, name):
    server = SERVERS[name]

    def filled(value: object, visit: str = ""):
        return json.loads(json.dumps(value, default=str).replace("FOLDER", str(project)).replace("VISIT", visit))

    endpoints = routes(gateway, visitors, lambda visit: filled({"command": server.command, "env": server.env}, visit))
    required = [LIST, *filled(server.calls)]
    # A server need not have these. An agent leaves them out.
    steps = [*required, {"list": "prompts"}, {"list": "resources"}]

    def compare(visitor: Visitor):
        outcomes = {route: visitor.visit([endpoints[visitor.name][route]], steps) for route in ROUTES}
        direct = outcomes["direct"][: len(required) + 1]
        if len(direct) <= len(required) or any(map(failed, direct)) or not direct[1]["result"]["tools"]:
            yield f"{visitor.name} fails directly, so nothing is shown: {[f'{it!s:.300}' for it in direct]}"
        else:
            for route in ["direct", "serve"]:
                for listed in [it["result"] for it in outcomes[route][1:2] if not failed(it)]:
                    listed["tools"] = [tool for tool in listed["tools"] if not tool["name"].startswith(server.denied)]
            yield from (f"{visitor.name} through {loss}" for loss in losses(steps, outcomes))

    # Starting a server takes seconds of CPU, and one that starts too slowly misses the probe for its era.
    if problems := side_by_side(compare, visitors, at_once=2):
        pytest.fail("\n".join(problems), pytrace=False)
