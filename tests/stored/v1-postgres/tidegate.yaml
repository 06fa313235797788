upstreams:
  studio:
    command: [tidegate, demo, --stdio]
approvals: { hold: 100ms }
rules:
  - name: render-seconds
    tools: [create_render]
    budget: { sum: args.seconds, max: 100, window: 36000d }
store: ${DATABASE_URL}
rate_limits: per_replica
