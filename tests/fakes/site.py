"""A search engine and a few pages, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

QUESTION = {"id": "ferry", "task": "What is the adult fare?", "answer": "12.5", "difficulty": "Medium"}
HTML = {"Content-Type": "text/html; charset=iso-8859-1"}


class FakeSite(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.requests = []
        results = [{"url": f"{self.url}/ferry", "title": "Ferries", "content": "Timetables and fares"}]
        self.pages = {
            "/search": (200, {"Content-Type": "application/json"}, json.dumps({"results": results}).encode()),
            "/ferry": (
                200,
                HTML,
                '<script>var x</script><p>Café on board.<p><a href="fares">Fares</a>'.encode("latin-1"),
            ),
            "/fares": (200, HTML, b"<p>Boats are blue.</p>" * 250 + b"<p>The adult fare is $12.50.</p>"),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A reader that has had enough of a page is no error of ours."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.pages.get(urlsplit(self.path).path, (404, {}, b""))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
