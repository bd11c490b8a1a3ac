# Needs a Secret named "ledger" with the keys LEDGER_DB (a postgres:// URL),
# LEDGER_TOKEN and LEDGER_ADMIN_TOKEN, and an adapter that serves
# headgate_load_ratio as a pod metric. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledger
spec:
  # No "replicas": each apply would undo the autoscaler's choice.
  selector:
    matchLabels: {app: ledger}
  # A stopping pod keeps its database connections, and maxSurge does not count
  # it. This makes a rollout wait until it has gone.
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: ledger}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8082"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Covers -grace and then the requests still in flight.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ledger}
      containers:
        - name: ledger
          image: example-ledger:1
          # On SIGTERM the ledger fails readiness and serves on for -grace, while
          # the pod leaves the endpoints; so it needs no preStop hook. Add
          # -trusted-proxy only for a proxy that removes outsiders' headers.
          args: ["-grace=10s"]
          # Named so that the pod does not start without it. The books would
          # otherwise be a SQLite file that goes with the pod.
          env:
            - name: LEDGER_DB
              valueFrom:
                secretKeyRef: {name: ledger, key: LEDGER_DB}
          envFrom:
            - secretRef: {name: ledger}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
            - {name: admin, containerPort: 8082}
          # Probes are exempt from shedding: an overloaded pod stays in service
          # and is not restarted.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The CPU limit is the allowance that Headgate measures against.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: ledger
spec:
  selector: {app: ledger}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ledger
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ledger}
  minReplicas: 2
  # A rollout adds a starting and a stopping pod, and each pod opens up to 8
  # connections. That makes 80, of the 97 that PostgreSQL allows by default.
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: headgate_load_ratio}
        target: {type: AverageValue, averageValue: 700m}
  behavior:
    scaleUp:
      # A pause of a few seconds is over before a new pod could help.
      stabilizationWindowSeconds: 30
      policies:
        - {type: Percent, value: 100, periodSeconds: 30}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ledger
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ledger}
---
# The admin port serves metrics and profiles without a token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ledger
spec:
  podSelector:
    matchLabels: {app: ledger}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
