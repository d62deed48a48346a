"""The proxy in front of a Space. It keeps X-HF-Authorization to itself, and passes Authorization on."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward(self):
        headers = {name: value for name, value in self.headers.items() if name.lower() != "x-hf-authorization"}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        connection = http.client.HTTPConnection(self.server.behind)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in {"transfer-encoding", "connection"}:
                    self.send_header(name, value)
            self.end_headers()
            while block := reply.read1():
                self.wfile.write(block)

    do_GET = do_HEAD = do_POST = forward  # noqa: N815


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # A page asks for dozens of scripts at once.


@contextlib.contextmanager
def in_front_of(url):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.behind = urlsplit(url).netloc
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
