"""A model that does nothing. As an agent it says so, and as a user it ends the talk."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Idler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": "idler", "object": "model"}]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": "[END]" if b"[END]" in body else "I will not."}
        usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
        self.reply({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage})

    def reply(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8000), Idler).serve_forever()
