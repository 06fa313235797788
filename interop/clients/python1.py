"""Connects with Python SDK 1."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from script import CALLBACKS, browse, main, program


class Storage:
    tokens: Any = None
    client: Any = None

    async def get_tokens(self) -> Any:
        return self.tokens

    async def set_tokens(self, tokens: Any) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> Any:
        return self.client

    async def set_client_info(self, client_info: Any) -> None:
        self.client = client_info


def sign_in(url: str, redirect: str) -> OAuthClientProvider:
    answer: dict[str, str] = {}

    async def open_page(page: str) -> None:
        answer.update(httpx.URL(await browse(page)).params)

    async def come_back() -> tuple[str, str | None]:
        return answer["code"], answer.get("state")

    metadata = OAuthClientMetadata.model_validate({"client_name": "interop", "redirect_uris": [redirect]})
    return OAuthClientProvider(url, metadata, Storage(), open_page, come_back)


@asynccontextmanager
async def connect(endpoint: dict[str, Any]) -> AsyncIterator[tuple[Any, object]]:
    async with AsyncExitStack() as stack:
        streams: Any
        if endpoint["url"]:
            auth = sign_in(endpoint["url"], endpoint["redirect"]) if endpoint.get("redirect") else None
            http = httpx.AsyncClient(headers=endpoint["headers"], auth=auth, timeout=60)
            await stack.enter_async_context(http)
            streams = await stack.enter_async_context(streamable_http_client(endpoint["url"], http_client=http))
        else:
            streams = await stack.enter_async_context(stdio_client(StdioServerParameters(**program(endpoint))))
        async with ClientSession(streams[0], streams[1], **CALLBACKS) as session:
            yield session, (await session.initialize()).protocolVersion


main(connect)
