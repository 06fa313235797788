upstreams:
  studio:
    url: STUDIO_URL
  billing:
    url: BILLING_URL
rules:
  - name: two-renders-a-minute
    tools: [create_render]
    rate: 2/min
