"""What the two Python clients share: the line protocol that sdk.py describes."""

import asyncio
import json
import sys
from typing import Any

from mcp import types

SETUP: dict[str, Any] = json.loads(sys.argv[1])


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


async def hear() -> Any:
    return json.loads(await asyncio.to_thread(sys.stdin.readline) or "null")


def plain(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def ask(method: str, params: Any) -> Any:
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


CALLBACKS: dict[str, Any] = {
    "sampling_callback": sample,
    "elicitation_callback": elicit if SETUP["elicits"] else None,
    "list_roots_callback": roots if SETUP["roots"] else None,
}


def program() -> dict[str, Any]:
    return {"command": SETUP["command"][0], "args": SETUP["command"][1:], "env": SETUP["env"]}


async def obey(client: Any, version: object) -> None:
    say(version=version)
    while order := await hear():
        try:
            if call := order.get("call"):
                progress = report if order["progress"] else None
                say(result=plain(await client.call_tool(call["name"], call["arguments"], progress_callback=progress)))
            else:
                say(result=plain(await client.list_tools()))
        except Exception as error:
            say(error=repr(error))
