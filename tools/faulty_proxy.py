"""An HTTP proxy on loopback, which puts faults between a client and the tests' S3 server."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Request(BaseHTTPRequestHandler):
    """An answer is a status, headers and a body. With None in its place the line goes dead."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        with closing(HTTPConnection(self.server.upstream, timeout=60)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()

    def writes(self, name):
        return self.command == "PUT" and name in self.path.rpartition("/")[2]

    @property
    def url(self):
        return "s3:/" + unquote(urlsplit(self.path).path)

    def serve(self):
        self.body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        answer = self.server.fault(self) if len(self.body) == size else None
        if answer is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def handle(self):
        with suppress(ConnectionError):  # the client was killed
            super().handle()


@contextmanager
def faulty_proxy(endpoint):
    """Set its `fault` to a function from a request to an answer, and use its `endpoint`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Request, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        server.upstream, server.fault = urlsplit(endpoint).netloc, Request.forward
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
