"""Write the files that are made from others: `python -m deploy.generate`."""

from pathlib import Path

import yaml

from deploy.grafana import dashboard

DEPLOY = Path(__file__).parent


def operator_rules() -> str:
    """The Prometheus rules as the operator's resource. Kustomize cannot wrap a plain file."""
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "oddwatch"},
        "spec": yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text()),
    }
    header = "# Generated from deploy/prometheus/rules.yml by deploy/generate.py. Do not edit.\n"
    return header + yaml.safe_dump(resource, sort_keys=False, default_flow_style=None, width=100)


GENERATED = {
    DEPLOY / "grafana/oddwatch.json": dashboard.render,
    DEPLOY / "kubernetes/overlays/prometheus-operator/rules.yaml": operator_rules,
}

if __name__ == "__main__":
    for path, render in GENERATED.items():
        path.write_text(render())
