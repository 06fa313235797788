"""What the Python clients share: the line protocols that sdk.py and differential.py describe."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from mcp import types

SETUP: dict[str, Any] = json.loads(sys.argv[1])


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


async def hear() -> Any:
    return json.loads(await asyncio.to_thread(sys.stdin.readline) or "null")


async def browse(url: str) -> str:
    """Has a person's browser open `url`, and gives the address at which it comes back."""
    say(open=url)
    return str(await hear())


def plain(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def ask(method: str, params: Any) -> Any:
    if "answers" in SETUP:
        return SETUP["answers"][method]
    say(question={"method": method, "params": plain(params)})
    return await hear()


async def sample(context: Any, params: Any) -> types.CreateMessageResult:
    return types.CreateMessageResult.model_validate(await ask("sampling/createMessage", params))


async def elicit(context: Any, params: Any) -> types.ElicitResult:
    return types.ElicitResult.model_validate(await ask("elicitation/create", params))


async def roots(context: Any) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate({"roots": [{"uri": uri} for uri in SETUP["roots"]]})


async def report(progress: float, total: float | None, message: str | None) -> None:
    say(progress=progress)


HEARD: list[object] = []


async def listen(message: Any) -> None:
    HEARD.append(getattr(getattr(message, "root", message), "method", None))


CALLBACKS: dict[str, Any] = {
    "message_handler": listen,
    "sampling_callback": sample,
    "elicitation_callback": elicit if SETUP["elicits"] else None,
    "list_roots_callback": roots if SETUP["roots"] else None,
}


def program(endpoint: dict[str, Any]) -> dict[str, Any]:
    return {"command": endpoint["command"][0], "args": endpoint["command"][1:], "env": endpoint["env"]}


async def perform(client: Any, order: dict[str, Any], on_progress: Any) -> dict[str, Any]:
    try:
        match order:
            case {"call": call}:
                progress = on_progress if order.get("progress") else None
                result = await client.call_tool(call["name"], call["arguments"], progress_callback=progress)
            case {"read": uri}:
                result = await client.read_resource(uri)
            case {"list": kind}:
                result = await getattr(client, f"list_{kind}")(cursor=order.get("cursor"))
            case {"hear": method}:
                while method not in HEARD:
                    await asyncio.sleep(0.01)
                return {"result": {}}
            case _:
                await asyncio.sleep(order["pause"])
                return {"result": {}}
        return {"result": plain(result)}
    except Exception as error:
        return {"error": f"{error!r} {getattr(error, 'error', '')}"}


async def obey(connect: Any) -> None:
    async with connect(SETUP) as (client, version):
        say(version=version)
        while order := await hear():
            say(**await perform(client, order, report))


async def take_steps(connect: Any, visit: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    progress: list[float] = []
    HEARD.clear()

    async def note(done: float, total: float | None, message: str | None) -> None:
        progress.append(done)

    async with connect(*visit["endpoints"]) as (client, version):
        yield {"result": {"version": version}}
        for step in visit["steps"]:
            outcome = await perform(client, step, note)
            yield outcome | ({"progress": progress[:1]} if step.get("progress") else {})


async def make_visits(outcomes_of: Callable[[dict[str, Any]], AsyncIterator[dict[str, Any]]]) -> None:
    async def collect(visit: dict[str, Any], outcomes: list[dict[str, Any]]) -> None:
        async for outcome in outcomes_of(visit):
            outcomes.append(outcome)

    while visit := await hear():
        outcomes: list[dict[str, Any]] = []
        try:
            with patch.dict(os.environ, visit["env"]):
                await asyncio.wait_for(collect(visit, outcomes), SETUP["patience"])
        except Exception as error:
            outcomes.append({"error": repr(error)})
        say(outcomes=outcomes)


def main(connect: Any) -> None:
    asyncio.run(make_visits(partial(take_steps, connect)) if "answers" in SETUP else obey(connect))
