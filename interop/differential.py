"""Sends real clients to a server directly, through `serve` and through `run`, and compares what they get.

A visitor is one client process that makes many connections. Each line to it is a visit: `endpoints`, and `steps`,
which are the orders that sdk.py describes. It answers with one line of `outcomes`: that of connecting, then one for
each step that it reached. It answers a server's questions by itself.
"""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from gateway import Gateway
from orders import Json
from processes import HERE, PATIENCE, TOOLS, Command, running
from sdk import READING_TOOL, Endpoint, Sdk

T = TypeVar("T")
ROUTES = ("direct", "serve", "run")
ANSWERS = {
    "elicitation/create": {"action": "decline"},
    "sampling/createMessage": {"role": "assistant", "model": "none", "content": {"type": "text", "text": "Neap."}},
}


@dataclass(frozen=True)
class Framework:
    """An agent framework. Its visits start with `LIST`, and go on with calls only."""

    name: str

    def __str__(self) -> str:
        return self.name

    def command(self) -> Command:
        return [TOOLS / "agents/bin/python", HERE / "clients/frameworks.py"]


FRAMEWORKS = [Framework("pydantic-ai"), Framework("openai-agents")]


class Visitor:
    def __init__(self, cleanup: ExitStack, client: Sdk | Framework, **env: str) -> None:
        self.name = str(client)
        setup = {**asdict(client), "elicits": True, "roots": [], "answers": ANSWERS, "patience": PATIENCE}
        quiet = {"PYDANTIC_AI_NO_BANNER": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = cleanup.enter_context(
            running([*client.command(), json.dumps(setup)], env={**os.environ, **quiet, **env}, **pipes)
        )

    def visit(self, endpoints: Iterable[Endpoint], steps: Sequence[Json], **env: str) -> list[Json]:
        """Only Python clients can take `env`, since Node reads its settings as it starts."""
        assert self._process.stdin and self._process.stdout
        visit = {"endpoints": [asdict(endpoint) for endpoint in endpoints], "steps": steps, "env": env}
        print(json.dumps(visit), file=self._process.stdin, flush=True)
        outcomes: list[Json] = json.loads(self._process.stdout.readline())["outcomes"]
        return outcomes


def routes(
    gateway: Gateway, visitors: Iterable[Visitor], upstream: Callable[[str], Json], **settings: Any
) -> dict[str, dict[str, Endpoint]]:
    """Each visitor's endpoint on each route. `upstream` gives the config of a server, by a name for that visit."""
    names = [visitor.name for visitor in visitors]
    served = gateway.serve_all({name: upstream(f"{name}-serve") for name in names}, **settings)

    def direct(server: Json) -> Endpoint:
        env = {**gateway.env, **server.get("env", {})}
        return Endpoint(url=server.get("url"), command=server.get("command", []), env=env)

    def run(name: str, server: Json) -> Endpoint:
        if settings or server.keys() - {"url", "command", "env"}:
            config = gateway.folder / f"{name}.yaml"
            config.write_text(json.dumps({"upstreams": {name: server}, **settings}))
            return gateway.run("--name", name, "-c", config)
        target = ["--upstream", server["url"]] if "url" in server else ["--", *server["command"]]
        return replace(gateway.run("--name", name, *target), env=direct(server).env)

    return {
        name: {
            "direct": direct(upstream(f"{name}-direct")),
            "serve": replace(served, url=f"{served.url}/{name}"),
            "run": run(name, upstream(f"{name}-run")),
        }
        for name in names
    }


def side_by_side(
    work: Callable[[Visitor], Iterable[T]], visitors: Iterable[Visitor], at_once: int | None = None
) -> list[T]:
    with ThreadPoolExecutor(at_once) as pool:
        return [item for items in pool.map(lambda visitor: list(work(visitor)), visitors) for item in items]


def without_additions(outcome: Json) -> Json:
    """An outcome without the gateway's reading tool and its hints for caches, which the manual lists as changes."""
    if "result" not in outcome:
        return outcome
    result = {key: value for key, value in outcome["result"].items() if key not in ("cacheScope", "ttlMs")}
    if "tools" in result:
        result["tools"] = [tool for tool in result["tools"] if not tool["name"].startswith(READING_TOOL)]
    return {**outcome, "result": result}


def failed(outcome: Json) -> bool:
    return "error" in outcome or bool(outcome["result"].get("isError"))


def same(direct: Json, through: Json) -> bool:
    return "error" in direct or without_additions(direct) == without_additions(through)


def losses(
    steps: Sequence[Json], outcomes: Mapping[str, list[Json]], as_good: Callable[[Json, Json], bool] = same
) -> Iterator[str]:
    """For each route through the gateway, the steps that went worse than directly."""
    for route in ROUTES[1:]:
        for index, (step, direct) in enumerate(zip(["connect", *steps], outcomes["direct"], strict=False)):
            through = outcomes[route][index] if index < len(outcomes[route]) else {"error": "the connection was lost"}
            if not as_good(direct, through):
                yield f"{route}, step {index} {step!s:.200}\n  direct:  {direct!s:.600}\n  through: {through!s:.600}"
                if "error" in through and index + 1 >= len(outcomes[route]):
                    break
