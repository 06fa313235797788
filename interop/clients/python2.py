"""Connects with Python SDK 2."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from script import CALLBACKS, SETUP, browse, main, program


@asynccontextmanager
async def connect(endpoint: dict[str, Any]) -> AsyncIterator[tuple[Any, object]]:
    auth = BrowserAuth("interop", open_url=browse) if endpoint.get("redirect") else None
    async with httpx2.AsyncClient(headers=endpoint["headers"], auth=auth, timeout=60) as http:
        url = endpoint["url"]
        server = streamable_http_client(url, http_client=http) if url else StdioServerParameters(**program(endpoint))
        async with Client(server, mode="auto" if SETUP["modern"] else "legacy", **CALLBACKS) as client:
            yield client, client.protocol_version


main(connect)
