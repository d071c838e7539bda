"""The real Prometheus and Alertmanager, on loopback and in a hurry."""

import shutil
from contextlib import contextmanager

import httpx2
import yaml

from tests.support.programs import eventually, free_port, need, running


class Server:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"

    def get(self, path, **params):
        reply = httpx2.get(self.url + path, params=params, timeout=30)
        assert reply.is_success, reply.text
        return reply.json()


class Prometheus(Server):
    def query(self, expression, **params):
        """A (labels, value) pair for each series."""
        series = self.get("/api/v1/query", query=expression, **params)["data"]["result"]
        return [(one["metric"], float(one["value"][1])) for one in series]

    def firing(self):
        """The labels of each firing alert."""
        return [one["labels"] for one in self.get("/api/v1/alerts")["data"]["alerts"] if one["state"] == "firing"]


class Alertmanager(Server):
    def fire(self, labels, **fields):
        httpx2.post(f"{self.url}/api/v2/alerts", json=[{"labels": labels, **fields}]).raise_for_status()


def _static(addresses):
    return {"static_configs": [{"targets": list(addresses)}]}


@contextmanager
def prometheus(directory, targets, rule_files=(), alertmanager=None):
    """Scrapes `targets` (host:port) as the job `outrider` each second. Yields once it has seen them all."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "outrider", **_static(targets)}],
        "rule_files": [str(path) for path in rule_files],
        "alerting": {"alertmanagers": [_static([alertmanager.address])] if alertmanager else []},
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    with prometheus_from(directory, directory / "prometheus.yml") as peer:
        eventually(lambda: len(peer.query("up == 1")) == len(targets), timeout=60)
        yield peer


@contextmanager
def prometheus_from(directory, config_file):
    program, peer = need("prometheus"), Prometheus()
    command = [program, f"--config.file={config_file}", f"--web.listen-address={peer.address}"]
    command += [f"--storage.tsdb.path={directory / 'tsdb'}", "--enable-feature=exemplar-storage"]
    with running([*command, "--rules.alert.resend-delay=1s"], directory / "prometheus.log", f"{peer.url}/-/ready"):
        yield peer


@contextmanager
def alertmanager(directory, config_file):
    program, peer = shutil.which("alertmanager") or need("prometheus-alertmanager"), Alertmanager()
    command = [program, f"--config.file={config_file}", f"--storage.path={directory / 'alertmanager-data'}"]
    command += [f"--web.listen-address={peer.address}", "--cluster.listen-address="]
    with running(command, directory / "alertmanager.log", f"{peer.url}/-/ready"):
        yield peer
