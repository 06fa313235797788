"""Lets a client that knows fixed names use a merged endpoint: `prefixing.py PORT GATEWAY_PORT PREFIX`.

It adds the prefix to the tools and prompts that requests name, and takes it off in responses. All else passes as it is.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

PORT, GATEWAY, PREFIX = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
QUOTED = b'"' + PREFIX.encode()


def prefixed(head: bytes, body: bytes) -> bytes:
    with suppress(ValueError, KeyError, TypeError):
        message = json.loads(body)
        is_named = message["method"] in ("tools/call", "prompts/get")
        named = message["params"] if is_named else message["params"]["ref"]
        named["name"] = PREFIX + named["name"]
        body = json.dumps(message).encode()
        head = re.sub(rb"(?im)^(mcp-name:\s*)", lambda found: found[1] + PREFIX.encode(), head)
        head = re.sub(rb"(?im)^content-length:.*\r", b"content-length: %d\r" % len(body), head)
    return head + body


async def requests(client: asyncio.StreamReader, gateway: asyncio.StreamWriter) -> None:
    while True:
        head = await client.readuntil(b"\r\n\r\n")
        if re.search(rb"(?im)^transfer-encoding", head):
            gateway.write(head + await client.readuntil(b"0\r\n\r\n"))
        else:
            length = re.search(rb"(?im)^content-length:\s*(\d+)", head)
            gateway.write(prefixed(head, await client.readexactly(int(length[1]) if length else 0)))


async def responses(gateway: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    while data := await gateway.read(1 << 20):
        while any(data.endswith(QUOTED[:end]) for end in range(1, len(QUOTED))):
            data += await gateway.readexactly(1)
        # Spaces take the prefix's place, before the quote, so that every length stays true.
        client.write(data.replace(QUOTED, b'"'.rjust(len(QUOTED))))


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", GATEWAY)
    both = [asyncio.create_task(requests(reader, to_gateway)), asyncio.create_task(responses(from_gateway, writer))]
    await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    to_gateway.close()
    writer.close()
    await asyncio.gather(*both, return_exceptions=True)


async def main() -> None:
    await (await asyncio.start_server(relay, "127.0.0.1", PORT)).serve_forever()


asyncio.run(main())
