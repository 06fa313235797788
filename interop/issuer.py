"""An OAuth issuer that signs everyone in as `ann`, with RS256 tokens for the resource that was asked for."""

import base64
import hashlib
import json
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm


class Issuer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.authorizations: dict[str, dict[str, str]] = {}

    def token(self, asked: dict[str, str]) -> str:
        claims = {"iss": self.url, "sub": "ann", "aud": asked["resource"], "scope": asked.get("scope", "")}
        return jwt.encode({**claims, "exp": int(time.time()) + 600}, self.key, "RS256", {"kid": "one"})


class Handler(BaseHTTPRequestHandler):
    server: Issuer

    def do_GET(self) -> None:
        issuer, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{issuer.url}/{name}" for name in ("authorization", "token", "registration")
            }
            offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.answer(200, {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys", **endpoints, **offers})
        elif url.path == "/keys":
            self.answer(200, {"keys": [{**RSAAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True), "kid": "one"}]})
        elif url.path == "/authorization":
            code, asked = secrets.token_hex(), dict(parse_qsl(url.query))
            issuer.authorizations[code] = asked
            query = urlencode({"code": code, "state": asked.get("state", "")})
            self.answer(302, {}, location=f"{asked['redirect_uri']}?{query}")
        else:
            self.answer(404, {})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/registration":
            return self.answer(201, {**json.loads(body), "client_id": "registered"})
        form = dict(parse_qsl(body))
        asked = self.server.authorizations.pop(form["code"])
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if proof != asked["code_challenge"] or form["resource"] != asked["resource"]:
            return self.answer(400, {"error": "invalid_grant"})
        self.answer(200, {"access_token": self.server.token(asked), "token_type": "Bearer", "expires_in": 600})

    def answer(self, status: int, document: dict[str, Any], **headers: str) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
