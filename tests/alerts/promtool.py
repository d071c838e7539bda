"""Has promtool evaluate queries and rules over made-up series."""

import json
import subprocess

import yaml

from tests.support.programs import need


def promtool(*arguments):
    done = subprocess.run([need("promtool"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def selector(name, labels):
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in labels.items())
    return f"{name}{{{','.join(pairs)}}}"


def check_query(directory, query, inputs, expected, every=1, samples=30, groups=()):
    """After `samples` samples, `every` minutes apart, the query gives 1 for just the expected label sets."""
    check = {
        "expr": query,
        "eval_time": f"{every * samples}m",
        "exp_samples": [{"labels": selector("", labels), "value": 1} for labels in expected],
    }
    test = {"interval": f"{every}m", "input_series": inputs, "promql_expr_test": [check]}
    suite = {"rule_files": ["rules.yml"], "evaluation_interval": f"{every}m", "tests": [test]}
    for name, document in (("rules.yml", {"groups": list(groups)}), ("test.yml", suite)):
        (directory / name).write_text(yaml.safe_dump(document, allow_unicode=True))
    promtool("test", "rules", directory / "test.yml")
