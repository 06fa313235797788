"""Connects with Python SDK 2."""

import asyncio

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from script import CALLBACKS, SETUP, obey, program


async def main() -> None:
    async with httpx2.AsyncClient(headers=SETUP["headers"], timeout=60) as http:
        url = SETUP["url"]
        server = streamable_http_client(url, http_client=http) if url else StdioServerParameters(**program())
        async with Client(server, mode="auto" if SETUP["modern"] else "legacy", **CALLBACKS) as client:
            await obey(client, client.protocol_version)


asyncio.run(main())
