"""A reverse proxy on loopback, as a slow link, a link that loses an answer, or a load balancer."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from processes import PATIENCE


class Proxy(ThreadingHTTPServer):
    def __init__(self, ports: list[int]) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ports = itertools.cycle(ports)
        # Seconds by which each answer is late.
        self.delay = 0.0
        # While this is set, forms reach the gateway and their answers are lost.
        self.loses_answers = False


class _Relay(BaseHTTPRequestHandler):
    server: Proxy

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # A browser hangs up on what it no longer needs.
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", next(self.server.ports), PATIENCE)) as gateway:
            gateway.request(self.command, self.path, body, dict(self.headers))
            answer = gateway.getresponse()
            content = answer.read()
            time.sleep(self.server.delay)
            if self.command == "POST" and self.server.loses_answers:
                return
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET


@contextmanager
def proxy(*ports: int) -> Iterator[Proxy]:
    """Sends each request to the next of these ports."""
    with Proxy(list(ports)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
