listen: 0.0.0.0:8484
admin: 0.0.0.0:8485
# Only nginx reaches these ports, and it is published on loopback. To go further, give it a certificate.
plain_http: true
public_url: http://127.0.0.1:8484
admin_url: http://127.0.0.1:8485
trusted_proxies: [172.30.84.0/24]
store: postgres://tidegate:${POSTGRES_PASSWORD}@postgres/tidegate
redis: redis://redis
log: json
upstreams:
  app:
    url: ${UPSTREAM_URL}
