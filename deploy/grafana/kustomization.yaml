# The dashboard as a ConfigMap, with the label that the Grafana chart's sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

configMapGenerator:
  - name: oddwatch-dashboard
    files: [oddwatch.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
