"""What can be told about the chart without running anything that it describes."""

import json
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.helm.chart import MUTUAL_TLS, ROOT, SEVERAL, helm, render
from tests.support.programs import need
from tests.support.sidecar import outrider

MONITORED = {
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "monitoring"}},
    "dashboards": {"enabled": True, "operatorInstance": {"dashboards": "grafana"}},
}
EXTRAS = {
    "tokens": {"existingSecret": "tokens"},
    "secretSettings": {"forward.headers.X-Api-Key": {"name": "cloud", "key": "key"}},
    "persistence": {"storageClass": "fast"},
    "imagePullSecrets": [{"name": "registry"}],
    "podAnnotations": {"team": "agents"},
    "nodeSelector": {"pool": "tools"},
    "tolerations": [{"key": "tools", "operator": "Exists"}],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "rubric", "configMap": {"name": "rubric"}}],
    "extraVolumeMounts": [{"name": "rubric", "mountPath": "/etc/outrider/rubric"}],
}
VALUES = {
    "defaults": {},
    "own tokens": {"tokens": {"generate": False}},
    "several": SEVERAL,
    "everything": SEVERAL | MUTUAL_TLS | MONITORED | EXTRAS,
    "copying": {"postgresql": {"existingSecret": "database", "copyStore": True}},
}
OPERATORS = {"ServiceMonitor", "PrometheusRule", "GrafanaDashboard"}


def of_kind(objects, *kinds):
    return [one for (kind, _), one in objects.items() if kind in kinds]


def selected(selector, candidates):
    return [one for one in candidates if selector.items() <= one["metadata"]["labels"].items()]


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_the_chart_lints_and_fits_the_schemas_of_old_and_new_kubernetes(values):
    linted = helm("lint", "--strict", ROOT / "helm", values=values)
    assert linted.returncode == 0, linted.stdout
    for (kind, name), one in render(values, release="r" * 53).items():
        assert len(name) <= {"StatefulSet": 52, "Service": 63, "Job": 63}.get(kind, 253)
        for version in ("1.30", "1.33") if kind not in OPERATORS else ():
            kubernetes_validate.validate(one, version, strict=True)


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_pods_are_confined_and_each_service_reaches_the_ports_of_one_kind(values):
    objects = render(values)
    pods = [one["spec"]["template"] for one in of_kind(objects, "StatefulSet", "Deployment", "Job")]
    for pod in pods:
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        [container] = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
    reached = {}
    for service in of_kind(objects, "Service"):
        [pod] = selected(service["spec"]["selector"], pods)
        [container] = pod["spec"]["containers"]
        ports = {(port["name"], port["containerPort"]) for port in container["ports"]}
        assert {(port["targetPort"], port["port"]) for port in service["spec"]["ports"]} <= ports
        reached[service["metadata"]["name"]] = container["name"]
    in_front = "collector" if "replicas" in values else "outrider"
    assert reached == dict.fromkeys(["outrider", "outrider-replicas", "outrider-metrics"], "outrider") | {
        "outrider-otlp": in_front
    }


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicas": 2}, "several replicas need PostgreSQL"),
        (SEVERAL | {"tokens": {"generate": False}}, "several replicas need shared tokens"),
        ({"postgresql": {"copyStore": True}}, "needs postgresql.existingSecret"),
        ({"tls": {"mutual": True}}, "needs tls.existingSecret"),
        ({"config": {"web": "127.0.0.1:80"}}, "config.web: the chart sets this"),
        ({"config": {"stop_key": "pl4nted"}}, "must hold no secret (stop_key)"),
        ({"config": {"store": {"url": "postgresql://me:pl4nted@db/db"}}}, "must hold no secret (postgresql)"),
        ({"config": {"forward": {"headers": {"Authorization": "pl4nted"}}}}, "must hold no secret (Authorization)"),
        (MONITORED | {"config": {"budgets": [{"usd_per_hour": 5}]}}, "--set-file generated.rules"),
        (MONITORED | {"config": {"grafana": {"tempo_uid": "traces"}}}, "--set-file generated.dashboards"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"terminationGracePeriodSeconds": 5}, "terminationGracePeriodSeconds"),
    ],
)
def test_values_that_would_not_work_are_refused(values, complaint):
    done = helm("template", ROOT / "helm", values=values)
    assert (done.returncode, complaint in done.stderr, "pl4nted" in done.stderr) == (1, True, False), done.stderr


def test_only_a_setting_that_is_not_reloaded_restarts_the_pods():
    def pod(config):
        return render({"config": config})["StatefulSet", "outrider"]["spec"]["template"]

    assert pod({}) == pod({"budgets": [{"usd_per_day": 5}]}) != pod({"forward": "grpc://tempo:4317"})


def test_the_service_monitor_finds_each_replica_once_also_while_it_leaves():
    objects = render(SEVERAL | MONITORED)
    monitor = objects["ServiceMonitor", "outrider"]
    [service] = selected(monitor["spec"]["selector"]["matchLabels"], of_kind(objects, "Service"))
    assert service["spec"]["publishNotReadyAddresses"]
    [endpoint] = monitor["spec"]["endpoints"]
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    job = endpoint["relabelings"][0]["replacement"]
    assert f'up{{job="{job}"}}' in yaml.safe_dump(objects["PrometheusRule", "outrider"], width=10_000)


def rules_and_dashboards(objects):
    references = [one["spec"]["configMapRef"] for one in of_kind(objects, "GrafanaDashboard")]
    assert len(references) == len(selected({"grafana_dashboard": "1"}, of_kind(objects, "ConfigMap")))
    dashboards = {one["key"]: json.loads(objects["ConfigMap", one["name"]]["data"][one["key"]]) for one in references}
    return objects["PrometheusRule", "outrider"]["spec"], dashboards


def generated_in(rules, dashboards):
    return yaml.safe_load(rules.read_text()), {path.name: json.loads(path.read_text()) for path in dashboards.iterdir()}


def test_a_packaged_chart_holds_the_generated_rules_and_dashboards(tmp_path):
    subprocess.run([need("helm"), "package", ROOT / "helm", "--destination", tmp_path], check=True)
    [package] = tmp_path.iterdir()
    assert rules_and_dashboards(render(MONITORED, chart=package)) == generated_in(
        ROOT / "alerts/generated/prometheus/outrider.rules.yml", ROOT / "dashboards/generated/dashboards"
    )


def test_the_default_files_link_to_the_public_url_and_promtool_takes_the_rules(tmp_path):
    rules, dashboards = rules_and_dashboards(render(MONITORED | {"config": {"public_url": "https://example.com/o/"}}))
    for text in (json.dumps(rules), json.dumps(dashboards)):
        assert "https://example.com/o/trajectories" in text and "127.0.0.1" not in text
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules))
    subprocess.run([need("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)


def test_files_generated_for_a_configuration_replace_the_default_ones(tmp_path):
    config = {"budgets": [{"usd_per_hour": 5}], "grafana": {"tempo_uid": "traces"}}
    (tmp_path / "outrider.yml").write_text(json.dumps(config))
    assert outrider("generate", "--config", tmp_path / "outrider.yml", "--out", tmp_path).returncode == 0
    rules, dashboards = tmp_path / "prometheus/outrider.rules.yml", tmp_path / "dashboards"
    files = [f"--set-file=generated.dashboards.{path.stem}={path}" for path in dashboards.iterdir()]
    objects = render(MONITORED | {"config": config}, f"--set-file=generated.rules={rules}", *files)
    assert rules_and_dashboards(objects) == generated_in(rules, dashboards)
