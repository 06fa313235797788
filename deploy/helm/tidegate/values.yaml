image:
  # Build deploy/Dockerfile and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# More than one needs `config.store`, and `config.redis` or `config.rate_limits`.
replicas: 1

# tidegate.yaml. The chart sets `listen`, `admin` and `tls`, and adds the services' names to `hosts`.
# Running pods take up a change by themselves; one that needs a restart rolls them.
config:
  upstreams: {}
  log: json
  limits:
    # Time for the service to stop sending to a pod that is leaving.
    drain_delay: 5s

# Files beside tidegate.yaml, by name, for `include` or `tls.ca`.
files: {}

# A Secret whose keys become the variables that the config names, as in ${DATABASE_URL}.
envSecret: ""

# A kubernetes.io/tls Secret for both ports. A renewed one is taken up without a restart.
# Without it, set `config.plain_http: true`.
tlsSecret: ""

# Secrets to mount as files, each in /etc/tidegate-secrets/NAME/, as for a client certificate or a private key.
secretMounts: []

serviceAccount:
  # Default: the release's name if `create` is true, and otherwise the namespace's default account.
  name: ""
  create: false
  # As for a cloud's workload identity.
  annotations: {}
  # Only an upstream that talks to the cluster needs the account's token.
  mountToken: false

# Each pod's volume holds its audit journal, and with no `config.store` all other state too.
journal:
  size: 10Gi
  storageClass: ""

service:
  type: ClusterIP
  annotations: {}
  # A `command` upstream's child, a legacy SSE stream and an upstream's cookies live in one pod, so a client must keep
  # to it. An ingress controller that goes around the service needs its own affinity, by address or by key.
  sessionAffinity: ClientIP

# For the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
  tlsConfig: {}

# Longer than `config.limits.drain_delay` and `config.limits.drain` together.
terminationGracePeriodSeconds: 45

resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 1Gi }

podAnnotations: {}
nodeSelector: {}
tolerations: []
