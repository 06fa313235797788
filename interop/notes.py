"""An upstream on Python SDK 2 that checks who is calling, with PyJWT. Usage: notes.py PORT identity|issuer URL

With `identity`, URL is a gateway whose Tidegate-Identity it believes. With `issuer`, it takes that issuer's tokens.
"""

import asyncio
import json
import sys
from typing import Any

import jwt
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

PORT, MODE, TRUSTED = sys.argv[1:]
URL = f"http://127.0.0.1:{PORT}/mcp"
KEYS = jwt.PyJWKClient(TRUSTED + ("/jwks" if MODE == "issuer" else "/.well-known/jwks.json"))


def verify(token: str) -> dict[str, Any]:
    return jwt.decode(token, KEYS.get_signing_key_from_jwt(token), ["RS256", "ES256"], audience=URL, issuer=TRUSTED)


class Tokens:
    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            claims = await asyncio.to_thread(verify, token)
        except jwt.InvalidTokenError:
            return None
        return AccessToken(token=token, client_id=claims["client_id"], scopes=claims["scope"].split())


auth = AuthSettings.model_validate({"issuer_url": TRUSTED, "resource_server_url": URL, "required_scopes": ["notes"]})
protection: dict[str, Any] = {"token_verifier": Tokens(), "auth": auth} if MODE == "issuer" else {}
server = MCPServer("notes", log_level="WARNING", **protection)


def token_of(context: Context) -> str:
    access, request = get_access_token(), context.request_context.request
    assert request
    return access.token if access else str(request.headers["tidegate-identity"])


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_caller(context: Context) -> str:
    """Give the claims of the caller's token."""
    return json.dumps(verify(token_of(context)))


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def publish_note(note: dict[str, Any], context: Context) -> str:
    """Publish a note. This cannot be undone."""
    with open("published.json", "w") as file:
        json.dump({"token": token_of(context), "arguments": {"note": note}}, file)
    return "published"


server.run(transport="streamable-http", port=int(PORT))
