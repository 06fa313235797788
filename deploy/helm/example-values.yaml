# helm install gate deploy/helm/tidegate -f deploy/helm/example-values.yaml
image:
  repository: registry.example.com/tidegate
replicas: 2
envSecret: tidegate-env
tlsSecret: tidegate-tls
secretMounts: [billing-client-certificate]
serviceAccount: { create: true }
podMonitor:
  enabled: true
  tlsConfig: { serverName: mcp.example.com }
config:
  public_url: https://mcp.example.com
  admin_url: https://mcp-admin.example.com
  store: ${DATABASE_URL}
  redis: ${REDIS_URL}
  upstreams:
    app:
      url: ${UPSTREAM_URL}
