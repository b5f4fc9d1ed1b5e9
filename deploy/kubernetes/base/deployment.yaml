apiVersion: apps/v1
kind: Deployment
metadata:
  name: oddwatch
spec:
  # All state is in Kafka. Replicas beyond the number of partitions are spares.
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time for the last commit, even one that waits out its timeout.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: oddwatch
      containers:
        - name: oddwatch
          image: oddwatch
          args: [run, --config, /etc/oddwatch/config/settings.toml]
          ports:
            - name: metrics
              containerPort: 9750
          # From a run with 2,000 simulated keys of 8 channels: either replica can take them all.
          resources:
            requests:
              cpu: 250m
              memory: 1Gi
            limits:
              memory: 2560Mi
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/oddwatch/config, readOnly: true}
            - {name: secrets, mountPath: /etc/oddwatch/secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: oddwatch
        - name: secrets
          secret:
            secretName: oddwatch-kafka
            optional: true
            defaultMode: 0440
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
