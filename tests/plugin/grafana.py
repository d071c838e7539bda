"""A stand-in for Grafana's server: the plugin's files and settings, and its proxy by the rules of `pluginproxy.go`."""

import json
import mimetypes
import re
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

PLUGIN = Path(__file__).parents[2] / "plugin"
ID = "outrider-agents-app"
BUILT = PLUGIN / "dist" / ID
SUB_PATH = "/ops/grafana"
ROLES = ["None", "Viewer", "Editor", "Admin"]
USERS = {"nobody": "None", "vera": "Viewer", "édith": "Editor", "admin": "Admin"}
_PAGE = """<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Grafana</title><base href="{sub_path}/">
<style>body {{ margin: 0 }} * {{ box-sizing: border-box }}</style>
<script>window.grafanaBootData = {boot}; window.process = {{env: {{}}}}</script></head>
<body><div id="reactRoot"></div><script src="public/host.js"></script></body></html>"""


def remainder(pattern, escaped_path):
    """What is added to the route's URL, or None if the route does not match. Only a final `*` adds anything."""
    wanted, given = pattern.split("/"), escaped_path.removeprefix("/").removesuffix("/").split("/")
    assert not re.search(r"[:?]|\*.", pattern), "Grafana has rules for this pattern that the stand-in lacks"
    if wanted[-1] != "*":
        return "" if wanted == [unquote(part) for part in given] else None
    fixed = len(wanted) - 1
    if len(given) > fixed and wanted[:fixed] == [unquote(part) for part in given[:fixed]]:
        return unquote("/".join(given[fixed:]))
    return None


def admits(route, role):
    """A role that is missing or misspelt admits everyone."""
    return route.get("reqRole") not in ROLES or ROLES.index(role) >= ROLES.index(route["reqRole"])


class Grafana(ThreadingHTTPServer):
    request_queue_size = 128  # the default is less than a browser's connections

    def __init__(self, version):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.version, self.url = version, f"http://127.0.0.1:{self.server_port}{SUB_PATH}"
        self.routes = json.loads((BUILT / "plugin.json").read_text())["routes"]
        self.enabled, self.json_data, self.secure_json_data = False, {}, {}
        self.theme = "dark"
        self.streams = "pass"  # or what a proxy in front may do to them: "buffer", "refuse"
        self.session_needs_renewal = False
        self.forwarded = []  # method, path and Authorization of each request that went on to the sidecar

    def connect(self, sidecar):
        self.enabled, self.json_data = True, {"url": sidecar.url, "tempoUid": "tempo"}
        self.secure_json_data = {f"{role}Token": sidecar.secret(f"{role}_token") for role in ("viewer", "operator")}
        return self

    def fill(self, template):
        data = {"JsonData": self.json_data, "SecureJsonData": self.secure_json_data}
        return re.sub(r"\{\{ \.(\w+)\.(\w+) \}\}", lambda found: data[found[1]].get(found[2], "<no value>"), template)

    def ask(self, login, method, path, headers=None, **body):
        """Through the proxy, with the path exactly as it is given."""
        with closing(HTTPConnection(*self.server_address, timeout=60)) as connection:
            sent = {"cookie": f"login={quote(login)}"} | (headers or {})
            connection.request(method, f"{SUB_PATH}/api/plugin-proxy/{ID}/{path}", json.dumps(body), sent)
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read() or "null")


@contextmanager
def serving(version):
    with Grafana(version) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Grafana

    def log_message(self, *_):
        pass

    def answer(self):
        path, _, query = self.path.partition("?")
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.login = unquote(SimpleCookie(self.headers["cookie"])["login"].value)
        self.role = USERS[self.login]
        with suppress(ConnectionError):
            if not path.startswith(f"{SUB_PATH}/"):
                return self.reply(404, {"message": "Not under Grafana's sub-path"})
            return self.route(path.removeprefix(SUB_PATH), query)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def route(self, path, query):
        grafana = self.server
        if path == "/api/login/ping":
            grafana.session_needs_renewal = False
            return self.reply(200, {"message": "Logged in"})
        if path == f"/api/plugins/{ID}/settings":
            return self.settings()
        if path.startswith(proxy := f"/api/plugin-proxy/{ID}/"):
            return self.proxy(path.removeprefix(proxy), query)
        if path.startswith(files := f"/public/plugins/{ID}/"):
            return self.file(BUILT / path.removeprefix(files))
        if path.startswith("/public/"):
            return self.file(PLUGIN / "build/hosts" / grafana.version / re.sub("^/public/(build/)?", "", path))
        user = {"login": self.login, "orgId": 1, "orgRole": self.role, "theme": grafana.theme, "timezone": "browser"}
        boot = {"user": user, "settings": {"appSubUrl": SUB_PATH, "buildInfo": {"version": f"({grafana.version})"}}}
        return self.reply(200, _PAGE.format(sub_path=SUB_PATH, boot=json.dumps(boot)).encode(), "text/html")

    def reply(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def file(self, path):
        if not path.is_file():
            return self.reply(404, {"message": "Not found"})
        return self.reply(200, path.read_bytes(), mimetypes.guess_type(path)[0])

    def settings(self):
        grafana = self.server
        if self.command == "POST":
            if self.role != "Admin":
                return self.reply(403, {"message": "You'll need additional permissions to perform this action."})
            sent = json.loads(self.body)
            grafana.enabled, grafana.json_data = sent["enabled"], sent["jsonData"]
            grafana.secure_json_data |= sent["secureJsonData"]
        fields = {name: True for name, value in grafana.secure_json_data.items() if value}
        return self.reply(200, {"enabled": grafana.enabled, "jsonData": grafana.json_data, "secureJsonFields": fields})

    def proxy(self, path, query):
        if self.server.session_needs_renewal:
            return self.reply(401, {"message": "Unauthorized", "messageId": "session.token.rotate"})
        for route in self.server.routes:
            rest = remainder(route["path"], path)
            if rest is None or route.get("method", "*") not in ("*", self.command):
                continue
            if not admits(route, self.role):
                return self.reply(403, {"message": "plugin proxy route access denied"})
            return self.forward(route, rest, query)
        return self.reply(404, {"message": "plugin route match not found"})

    def forward(self, route, rest, query):
        grafana = self.server
        target = urlsplit(grafana.fill(route["url"]))
        path = quote(f"{target.path}/{rest.removeprefix('/')}" if rest else target.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        # `send_user_header` is off, as it is by default.
        user = {"Login": self.login, "OrgRole": self.role, "OrgID": 1, "IsAnonymous": False}
        headers["x-grafana-context"] = json.dumps(user, ensure_ascii=False).encode()
        headers |= {one["name"].lower(): grafana.fill(one["content"]) for one in route["headers"]}
        # Go's reverse proxy drops the headers that `Connection` names, and does so last.
        named = [name.strip().lower() for name in headers.get("connection", "").split(",")]
        for name in ("host", "cookie", "origin", "referer", "x-grafana-user", "connection", *named):
            headers.pop(name, None)
        grafana.forwarded.append((self.command, path, headers.get("authorization")))
        if target.hostname != "127.0.0.1":
            return self.reply(502, b"")
        with closing(HTTPConnection(target.netloc)) as connection:
            try:
                connection.request(self.command, f"{path}?{query}", self.body, headers)
                answer = connection.getresponse()
            except OSError, HTTPException:
                return self.reply(502, b"")
            kind = answer.headers.get("content-type", "")
            if "event-stream" in kind and grafana.streams != "pass":
                return self.reply(200, answer.read(), kind) if grafana.streams == "buffer" else self.reply(502, b"")
            self.reply(answer.status, b"", kind)
            with suppress(HTTPException):
                while chunk := answer.read1():
                    self.wfile.write(chunk)
        return None
