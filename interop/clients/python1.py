"""Connects with Python SDK 1."""

import asyncio

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from script import CALLBACKS, SETUP, obey, program


async def main() -> None:
    async with (
        httpx.AsyncClient(headers=SETUP["headers"], timeout=60) as http,
        streamable_http_client(SETUP["url"], http_client=http)
        if SETUP["url"]
        else stdio_client(StdioServerParameters(**program())) as streams,
        ClientSession(streams[0], streams[1], **CALLBACKS) as session,
    ):
        await obey(session, (await session.initialize()).protocolVersion)


asyncio.run(main())
