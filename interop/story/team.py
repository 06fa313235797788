"""A team's server on Python SDK 2, which knows its callers by the gateway's signed identity.

Usage: team.py PORT GATEWAY_URL
"""

import sys

import jwt
from anyio.to_thread import run_sync
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

port, gateway = int(sys.argv[1]), sys.argv[2]
server = MCPServer("team", log_level="WARNING")
keys = jwt.PyJWKClient(f"{gateway}/.well-known/jwks.json")


async def identity(context: Context) -> dict[str, object]:
    token = (context.headers or {})["tidegate-identity"]
    key = await run_sync(keys.get_signing_key_from_jwt, token)
    return jwt.decode(token, key, ["ES256"], audience=f"http://127.0.0.1:{port}/mcp")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def get_caller(context: Context) -> str:
    """Say who is calling."""
    return str((await identity(context))["owner"])


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
async def refund_payment(payment: str, context: Context) -> str:
    """Refund a payment. This cannot be undone."""
    match await identity(context):
        case {"owner": owner, "approval": {"approved_by": [approver]}}:
            return f"{owner} refunded {payment}, approved by {approver}"
    raise PermissionError("nobody approved this call")


server.run(transport="streamable-http", port=port)
