"""Stands in for Kubernetes, of which the Collector asks one thing: the addresses behind a Service."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_KIND = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"}


class ApiServer(ThreadingHTTPServer):
    def __init__(self, directory, service, ready):
        """`ready` tells for each address whether its pod is."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.namespace, self.service = service["metadata"]["namespace"], service["metadata"]["name"]
        self.watchers, self._version = [], 0
        self.announce(ready)
        config = {
            "clusters": [{"name": "here", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "contexts": [{"name": "here", "context": {"cluster": "here"}}],
            "current-context": "here",
        }
        (directory / "kubeconfig").write_text(json.dumps(config))
        self.env = {"KUBECONFIG": str(directory / "kubeconfig"), "KUBE_FEATURE_WatchListClient": "false"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def announce(self, ready):
        self._version += 1
        self.slice = _KIND | {
            "metadata": {"name": self.service, "namespace": self.namespace, "resourceVersion": str(self._version)},
            "endpoints": [{"addresses": [address], "conditions": {"ready": ready[address]}} for address in ready],
        }
        for watcher in self.watchers:
            watcher.put({"type": "MODIFIED", "object": self.slice})

    def close(self):
        for watcher in self.watchers:
            watcher.put(None)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query = parse_qs(url.query)
        assert url.path == f"/apis/discovery.k8s.io/v1/namespaces/{api.namespace}/endpointslices"
        assert query["labelSelector"] == [f"kubernetes.io/service-name={api.service}"]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        if "watch" in query:
            api.watchers.append(events := queue.Queue())
            events.put({"type": "MODIFIED", "object": api.slice})
            documents = iter(events.get, None)
        else:
            documents = [_KIND | {"kind": "EndpointSliceList", "items": [api.slice]}]
        for document in documents:
            self.wfile.write(json.dumps(document).encode() + b"\n")

    def log_message(self, *_):
        pass
