import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import REFERENCE, add, scenario

from kvspec.lint.client_script import client_script, script_path
from kvspec.report.saved import Saved
from kvspec.spec.finding import Finding, Violation
from kvspec.spec.scenario import Abort, Step


def finding_of(*events):
    played = scenario(*events)
    return Finding(Violation("progress", "it's", ""), played, REFERENCE.run(played), frozenset())


class Server(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(b'{"data": [{"id": "served"}]}')

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.reply(b"data: {}\n\n" + b"data: [DONE]\n\n" * self.server.finishes)

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize("finishes", [True, False])
def test_the_script_sends_the_requests_and_tells_whether_they_finish(tmp_path, finishes):
    finding = finding_of(add("a", 20, 9, "same"), Step(2), add("b", 33, 1, "same"))
    (tmp_path / "client.py").write_text(client_script(finding))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.bodies, server.finishes = [], finishes
        threading.Thread(target=server.serve_forever).start()
        command = [sys.executable, tmp_path / "client.py", f"http://127.0.0.1:{server.server_port}"]
        result = subprocess.run(command, capture_output=True, text=True, env={})
        server.shutdown()
    assert result.returncode == (not finishes), result.stderr
    first, second = server.bodies
    assert (first["model"], len(second["prompt"]), second["prompt"][:20]) == ("served", 33, first["prompt"])
    assert first["max_tokens"] == 256 - 20


def test_there_is_no_script_for_what_it_cannot_send():
    def path_for(*events):
        return script_path(Saved(finding_of(*events), Path("hang.json"), None))

    assert (path_for(add("a", 20)), path_for(add("a", 20), Abort("a"))) == (Path("hang-client.py"), None)
