apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oddwatch
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is away, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: oddwatch
