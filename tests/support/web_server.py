"""A real web server on loopback, and a stand-in for a container engine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class WebServer(ThreadingHTTPServer):
    """Gives its `answers` in turn, and the last one again and again."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def will(self, status=200, body=b"", hang=False, **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json"}
        self.answers.append((status, {"content_length": len(body)} | headers, body, hang))
        return self


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(Request(self.command, self.path, headers, sent))
        answers = server.answers or server.will().answers
        status, headers, body, hang = answers.pop(0) if answers[1:] else answers[0]
        if status is None:  # it has read the request, and says nothing
            return server.closing.wait() if hang else None
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)
        return server.closing.wait() if hang else None

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


# As with a real engine, a container is not the client's child, and outlives it.
_ENGINE = r"""#!/bin/bash
cd "$(dirname "$0")"
{ printf '%s\037' "$@"; printf '\036'; } >> calls
case $1 in
create)
  for word; do
    case $word in
      --name=*) name=${word#*=} ;;
      --env-file=*) cp -p "${word#*=}" environment ;;
      missing) echo "no such image" >&2; exit 125 ;;
    esac
  done
  printf %s "${KEY-}" > inherited
  echo "${@: -1}" > "containers/$name" ;;
start)
  case $(< "containers/$3") in
    forever) trap '' TERM; touch running; exec sleep 600 ;;
    fail) exit 3 ;;
  esac
  rm "containers/$3"; echo working; echo finished ;;
ps) ls containers ;;
rm) rm "containers/${@: -1}" ;;
esac
"""


class Engine:
    def __init__(self, folder):
        self.folder = folder
        (folder / "containers").mkdir(parents=True)
        self.program = folder / "docker"
        self.program.write_text(_ENGINE)
        self.program.chmod(0o755)

    def calls(self):
        calls = (self.folder / "calls").read_text().split("\x1e")[:-1]
        return [call.split("\x1f")[:-1] for call in calls]

    def containers(self):
        return [each.name for each in (self.folder / "containers").iterdir()]
