"""The official conformance suite in all four pairings of eras, by an upstream's own path and by a merged endpoint."""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from orders import MODERN
from processes import HERE, TOOLS, Command, free_port, listening

REVISIONS = {"legacy": "2025-11-25", "modern": MODERN}
PASS_DIRECTLY = {"legacy": 84, "modern": 169}

MODERN_ON_LEGACY = {"modern client", "legacy server"}
# The checks that can't apply: under which conditions, why, and their `scenario/check` patterns.
CANNOT_APPLY = [
    (
        {"legacy client", "merged"},
        "The endpoint answers a list at once as JSON, which the suite allows. It then has no stream to check.",
        ["server-sse-multiple-streams/server-sse-streams-functional"],
    ),
    (
        {"legacy client", "modern server", "own"},
        "The modern server answers a list as JSON, which the suite allows. It then has no stream to check.",
        ["server-sse-multiple-streams/server-sse-streams-functional"],
    ),
    (
        {"legacy client", "modern server"},
        "The scenario is not required, and needs a server that resumes streams, which the modern era has dropped.",
        ["server-sse-polling/server-sse-*"],
    ),
    (
        MODERN_ON_LEGACY,
        "The check expects the key that a modern server would give its question. A legacy request has none.",
        ["input-required-result-basic-elicitation/sep-2322-elicitation-*"],
    ),
    (
        MODERN_ON_LEGACY,
        "The check answers a question before it was asked. A legacy server takes answers only to its own requests.",
        ["input-required-result-ignore-extra-params/sep-2322-ignore-unexpected-params"],
    ),
    (
        MODERN_ON_LEGACY,
        "The check expects three questions in one round. The legacy server asks each when the last is answered.",
        ["input-required-result-multiple-input-requests/sep-2322-multiple-inputs-*"],
    ),
    (
        MODERN_ON_LEGACY | {"own"},
        "These send `server/discover`, or depend on its result. The server's refusal is relayed at its own path, since "
        "clients of both eras fall back by it. They pass through the merged endpoint.",
        [
            "dns-rebinding-protection/localhost-host-valid-accepted",
            "server-stateless/sep-2575-request-meta-client-info-optional",
            "server-stateless/sep-2575-server-implements-discover",
            "server-stateless/sep-2575-server-identifies-in-result-meta",
            "server-stateless/sep-2575-server-declares-prompts-in-discover",
            "server-stateless/sep-2575-discover-capabilities-match-handlers",
            "server-stateless/sep-2575-server-unsupported-version-error",
            "server-stateless/sep-2575-server-sends-*-list-changed-on-subscription",
            "server-stateless/sep-2575-http-server-error-jsonrpc-id",
            "tasks-capability-negotiation/*",
        ],
    ),
]


@contextmanager
def serving(era: str | None) -> Iterator[str]:
    """The Python SDK's conformance server, kept to one era or else as it is."""
    port = free_port()
    whole: Command = [TOOLS / "python2/bin/mcp-everything-server", "--port", port, "--log-level", "ERROR"]
    command: Command = [sys.executable, HERE / "one_era.py", port, era] if era else whole
    with listening(command, port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as url:
        yield url


def run_suite(url: str, client: str) -> list[dict[str, str]]:
    """Every check of one run. The exit status says too little, since some checks are unscored."""
    with TemporaryDirectory() as folder:
        command = ["conformance", "server", "--url", url, "--requirements", REVISIONS[client], "--output-dir", folder]
        subprocess.run(command, stdout=subprocess.DEVNULL, timeout=600, check=False)
        return [
            {**check, "key": re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name) + "/" + check["id"]}
            for path in Path(folder).rglob("checks.json")
            for check in json.loads(path.read_text())
        ]


def passed(checks: list[dict[str, str]]) -> Counter[str]:
    return Counter(check["key"] for check in checks if check["status"] == "SUCCESS")


@cache
def passed_directly(client: str) -> Counter[str]:
    with serving(None) as url:
        direct = passed(run_suite(url, client))
    assert direct.total() >= PASS_DIRECTLY[client]
    return direct


@pytest.mark.parametrize("path", ["own", "merged"])
@pytest.mark.parametrize("server", REVISIONS)
@pytest.mark.parametrize("client", REVISIONS)
def test_every_check_that_passes_directly_passes_through_the_gateway(gateway, cleanup, client, server, path):
    direct = passed_directly(client)
    # The suite sends no key, its tools have no annotations, and it calls three tools that are not listed.
    settings = {
        "auth": "none",
        "classify": {"read": ["greet", "slow_compute", "confirm_delete"]},
        "rules": [{"name": "everything", "action": "allow"}],
        "plans": {"default": {"rate": "10000/s", "burst": 10000}},
    }
    if path == "merged":
        settings["endpoints"] = {"all": {"upstreams": ["main"]}}
    upstream = cleanup.enter_context(serving(None if server == client else server))
    url = gateway.serve({"url": upstream}, **settings).url + "/main"
    if path == "merged":
        port = free_port()
        shim: Command = [sys.executable, HERE / "prefixing.py", port, gateway.port, "main__"]
        url = cleanup.enter_context(listening(shim, port)) + "/all"

    checks = run_suite(url, client)
    lost = direct - passed(checks)
    conditions = {f"{client} client", f"{server} server", path}
    excused = [pattern for needed, _, patterns in CANNOT_APPLY if needed <= conditions for pattern in patterns]
    unexcused = [key for key in lost if not any(fnmatch(key, pattern) for pattern in excused)]
    said = {check["key"]: check.get("errorMessage") for check in checks if check["status"] != "SUCCESS"}
    print(f"{client} client, {server} server, {path}: {(direct - lost).total()} of {direct.total()} checks pass")
    assert not unexcused, "\n".join(f"{key}: {said.get(key, 'did not run')}" for key in unexcused)
    assert not [pattern for pattern in excused if not any(fnmatch(key, pattern) for key in lost)], "needless excuses"
