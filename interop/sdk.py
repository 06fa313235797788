"""Drives one connection of a real SDK, in a process of its own, by JSON lines.

The client takes its setup as an argument and says `version` once connected. Each line to it is an order: `call`,
`list`, `read`, `pause`, or `hear`, which waits for a notification. It says any `progress`, and any `question` from the
server, whose answer is the next line to it; then `result` or `error`. To sign in, it says `open` with an address, and
hears the one at which the browser came back.
"""

import json
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from queue import Queue
from threading import Thread
from typing import Any, Literal

from orders import LIST, Json
from processes import HERE, PATIENCE, TOOLS, Command, running

# How the name of the gateway's own tool starts.
READING_TOOL = "tidegate_read_result"


@dataclass(frozen=True)
class Sdk:
    language: Literal["typescript", "python"]
    major: int
    modern: bool = False

    def __str__(self) -> str:
        return f"{self.language}{self.major}-{'modern' if self.modern else 'legacy'}"

    def command(self) -> Command:
        if self.language == "typescript":
            return ["node", HERE / "clients/typescript.ts"]
        return [TOOLS / f"python{self.major}/bin/python", HERE / f"clients/python{self.major}.py"]


# Each SDK in each era that it speaks. A modern one falls back by itself when the server is legacy.
SDKS = [
    Sdk("typescript", 1),
    Sdk("typescript", 2),
    Sdk("typescript", 2, modern=True),
    Sdk("python", 1),
    Sdk("python", 2),
    Sdk("python", 2, modern=True),
]
# Each SDK once, in the newest era that it speaks.
NEWEST = [sdk for sdk in SDKS if sdk.major == 1 or sdk.modern]


@dataclass(frozen=True)
class Endpoint:
    """A URL to connect to, or a command to start."""

    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # With this, the client signs in by OAuth, and has the browser sent back here unless it listens for that itself.
    redirect: str | None = None


class Client:
    def __init__(
        self,
        cleanup: ExitStack,
        sdk: Sdk,
        endpoint: Endpoint,
        elicits: bool = False,
        roots: tuple[str, ...] = (),
        browse: Callable[[str], str] | None = None,
    ) -> None:
        setup = json.dumps({**asdict(sdk), **asdict(endpoint), "elicits": elicits, "roots": roots})
        process = cleanup.enter_context(running([*sdk.command(), setup], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert process.stdin and process.stdout
        self._process, self._orders, self._output = process, process.stdin, process.stdout
        self._said: Queue[Json] = Queue()
        cleanup.callback(self.close)
        Thread(target=self._listen, daemon=True).start()
        self.progress: list[float] = []
        if browse:
            self._send(browse(self._expect("open")))
        self.version: str = self._expect("version")
        # As an agent does; an SDK checks structured results only against schemas that it has listed.
        self.tools: dict[str, Json] = {tool["name"]: tool for tool in self.obey(LIST)["tools"]}

    def call(self, tool: str, **arguments: object) -> Json:
        self.start(tool, arguments)
        return self.finish()

    def carry_out(self, order: Json, answer: Callable[[Json], Json]) -> tuple[Json, list[Json]]:
        """The order's result, and the questions on the way to it, each of which was answered with `answer`."""
        self._send(order)
        questions = []
        while "question" in (message := self._said.get(timeout=PATIENCE)):
            questions.append(message["question"]["params"])
            self._send(answer(questions[-1]))
        assert "result" in message, f"{order} failed: {message}"
        return message["result"], questions

    def await_progress(self) -> None:
        self.progress.append(self._said.get(timeout=PATIENCE)["progress"])

    def obey(self, order: Json) -> Json:
        self._send(order)
        return self.finish()

    def start(self, tool: str, arguments: Json, progress: bool = False) -> None:
        self._send({"call": {"name": tool, "arguments": arguments}, "progress": progress})

    def question(self, method: str) -> Json:
        """The parameters of the server's next request, which `answer` must follow."""
        question = self._expect("question")
        assert question["method"] == method
        return dict(question["params"])

    def answer(self, **result: object) -> None:
        self._send(result)

    def asks_to_sign_in(self) -> bool:
        return bool(self._expect("open"))

    def finish(self) -> Json:
        return dict(self._expect("result"))

    def close(self) -> None:
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._orders.close()
            self._process.wait(5)

    def _send(self, message: object) -> None:
        print(json.dumps(message), file=self._orders, flush=True)

    def _listen(self) -> None:
        for line in self._output:
            self._said.put(json.loads(line))
        self._said.put({"error": "the client exited"})

    def _expect(self, kind: str) -> Any:
        while "progress" in (message := self._said.get(timeout=PATIENCE)):
            self.progress.append(message["progress"])
        assert kind in message, f"expected a {kind}, but the client said {message}"
        return message[kind]


def text(result: Json) -> str:
    return "".join(block["text"] for block in result["content"] if block["type"] == "text")


def succeeded(result: Json) -> str:
    """The text of a result that must not be an error."""
    assert not result.get("isError"), text(result)
    return text(result)


def refused(result: Json, code: str) -> Json:
    """The details of a result that must be the gateway's refusal with this code."""
    assert result.get("isError"), result
    refusal: Json = result["_meta"]["dev.tidegate/refusal"]
    assert refusal["code"] == code, text(result)
    return refusal


def accepted(question: Json) -> Json:
    """What a person sends who accepts an elicitation's form as it is shown."""
    fields = question["requestedSchema"]["properties"]
    return {"action": "accept", "content": {name: it["default"] for name, it in fields.items() if "default" in it}}
