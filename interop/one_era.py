"""The Python SDK's conformance server, kept to one era: `one_era.py PORT legacy|modern`.

That server speaks both eras, and each of its tools that asks the client something works in one of them. Here the other
era is turned away, and those tools ask in the way of the era that is left.
"""

import functools
import inspect
import json
import sys
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import uvicorn
from mcp import types
from mcp.server import NotificationOptions
from mcp.shared.message import ServerMessageMetadata
from mcp_everything_server.server import event_store, mcp  # type: ignore[import-untyped]
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from orders import MODERN

Handler = Callable[..., Awaitable[Any]]
RESULTS: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResult,
    "roots/list": types.ListRootsResult,
}


def asking_by_requests(handler: Handler) -> Handler:
    """Turns a handler's `input_required` into requests to the client."""

    @functools.wraps(handler)
    async def ask(ctx: Any) -> Any:
        state = SimpleNamespace(input_responses=None, request_state=None, client_capabilities=ctx.client_capabilities)
        related = ServerMessageMetadata(related_request_id=ctx.request_id)
        while isinstance(result := await handler(state), types.InputRequiredResult):
            state.request_state = result.request_state
            state.input_responses = {
                key: await ctx.session.send_request(request, RESULTS[request.method], metadata=related)
                for key, request in (result.input_requests or {}).items()
            }
        return result

    return ask


class Unanswered(BaseException):
    """It passes the handlers' own `except Exception`."""


def asking_by_rounds(handler: Handler) -> Handler:
    """Turns a handler's one request to the client into `input_required`."""

    @functools.wraps(handler)
    async def ask(ctx: Any, **arguments: Any) -> Any:
        def answer(request: Any) -> Any:
            if not ctx.input_responses:
                raise Unanswered(request)
            return ctx.input_responses["only"]

        async def elicit(message: str, schema: Any) -> Any:
            form = types.ElicitRequestFormParams(message=message, requested_schema=schema.model_json_schema())
            result = answer(types.ElicitRequest(params=form))
            return SimpleNamespace(action=result.action, data=schema.model_construct(**result.content or {}))

        async def create_message(related_request_id: Any, **params: Any) -> Any:
            return answer(types.CreateMessageRequest(params=types.CreateMessageRequestParams(**params)))

        try:
            session = SimpleNamespace(create_message=create_message)
            return await handler(ctx=SimpleNamespace(elicit=elicit, session=session, request_id=0), **arguments)
        except Unanswered as unanswered:
            return types.InputRequiredResult(input_requests={"only": unanswered.args[0]})

    return ask


def announcing(handler: Handler, notification: str) -> Handler:
    """The handler tells only modern subscriptions of a change. This tells its legacy session."""

    @functools.wraps(handler)
    async def announce(ctx: Any) -> Any:
        await getattr(ctx.session, notification)()
        return await handler(ctx)

    return announce


def main(port: int, era: str) -> None:
    handlers: dict[str, Any] = {**mcp._tool_manager._tools, **mcp._prompt_manager._prompts}
    for name, it in handlers.items():
        if era == "legacy" and name.startswith("test_input_required"):
            it.fn = asking_by_requests(inspect.unwrap(it.fn))
        elif era == "legacy" and name.startswith("test_trigger"):
            it.fn = announcing(it.fn, f"send_{name.split('_')[2]}_list_changed")
        elif era == "modern" and name.startswith(("test_elicitation", "test_sampling")):
            it.fn = asking_by_rounds(it.fn)
    server: Any = mcp._lowlevel_server
    changes = NotificationOptions(prompts_changed=True, tools_changed=True)
    server.create_initialization_options = functools.partial(server.create_initialization_options, changes)
    app = mcp.streamable_http_app(event_store=event_store, retry_interval=100)

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        version = Headers(scope=scope).get("mcp-protocol-version", "") if scope["type"] == "http" else None
        if version is None or (version >= MODERN) == (era == "modern"):
            await app(scope, receive, send)
            return
        request = json.loads((await receive()).get("body") or "{}")
        modern_error = {"code": -32022, "message": "Unsupported version", "data": {"supported": [MODERN]}}
        legacy_error = {"code": -32000, "message": "Bad Request: Unsupported protocol version"}
        id, error = (request.get("id"), modern_error) if era == "modern" else (None, legacy_error)
        await JSONResponse({"jsonrpc": "2.0", "id": id, "error": error}, 400)(scope, receive, send)

    uvicorn.run(gate, port=port, log_level="critical", timeout_graceful_shutdown=0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
