"""The chart as Helm renders it, and its pods' files laid out as the kubelet would."""

import base64
import json
import subprocess
from pathlib import Path

import yaml

from tests.support.programs import need

ROOT = Path(__file__).parents[2]
HOST = "outrider.agents.svc"
SEVERAL = {"replicas": 3, "postgresql": {"existingSecret": "database"}}
MUTUAL_TLS = {"tls": {"existingSecret": "certificate", "mutual": True}}


def helm(*arguments, values):
    command = [need("helm"), *map(str, arguments), "--namespace=agents", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values, *arguments, release="outrider", chart=ROOT / "helm"):
    """Each object, by its kind and name."""
    done = helm("template", release, chart, *arguments, values=values)
    assert done.returncode == 0, done.stderr
    objects = list(filter(None, yaml.safe_load_all(done.stdout)))
    named = {(one["kind"], one["metadata"]["name"]): one for one in objects}
    assert len(named) == len(objects)
    return named


class Pod:
    """`secrets` holds those that the chart does not make, as {name: {key: text}}."""

    def __init__(self, objects, workload, root, secrets):
        spec = objects[workload]["spec"]["template"]["spec"]
        [self.container], self._root = spec["containers"], root
        self._objects, self._secrets = objects, secrets
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            (directory := self.path(mount["mountPath"])).mkdir(parents=True)
            for name, text in self._files(volumes.get(mount["name"], {})).items():
                (directory / name).write_text(self._moved(text))
        self.env = {one["name"]: self._moved(one["value"]) for one in self.container.get("env", [])}
        self.arguments = [self._moved(one) for one in self.container["args"]]

    def path(self, inside):
        return self._root / inside.lstrip("/")

    def secret(self, name):
        return self.path(f"/etc/outrider/secrets/{name}").read_text()

    def _moved(self, text):
        return text.replace("/etc/", f"{self._root}/etc/").replace("/var/lib/", f"{self._root}/var/lib/")

    def _files(self, volume):
        if "configMap" in volume:
            return self._objects["ConfigMap", volume["configMap"]["name"]]["data"]
        if "secret" in volume:
            return self._secret(volume["secret"]["secretName"])
        sources = [source["secret"] for source in volume.get("projected", {}).get("sources", [])]
        return {item["path"]: self._secret(one["name"])[item["key"]] for one in sources for item in one["items"]}

    def _secret(self, name):
        if name in self._secrets:
            return self._secrets[name]
        return {key: base64.b64decode(value).decode() for key, value in self._objects["Secret", name]["data"].items()}
