import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch) -> Path:
    """Each test starts with nothing prepared, registered or found."""
    monkeypatch.setenv("OODBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OODBENCH_DATA", raising=False)
    monkeypatch.setattr("oodbench.data.registry._registered", {})
    return tmp_path / "cache"


@pytest.fixture
def serve(monkeypatch):
    """A loopback server that gives the next answer from a list."""
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, length, body = answers.pop(0)
            self.send_response(status)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def expect(*given):
        answers.extend(given)
        return f"http://127.0.0.1:{server.server_port}/data.tar.gz"

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield expect
        server.shutdown()
