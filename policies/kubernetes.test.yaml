cases:
  - { tool: kubectl_get, args: { resourceType: pods }, expect: allow }
  - { tool: kubectl_get, args: { resourceType: "pods,Secrets" }, expect: approve, rule: kubernetes-secrets-need-approval }
  - { tool: kubectl_generic, args: { command: get }, expect: hidden, rule: kubernetes-no-raw-kubectl }
  - { tool: kubectl_delete, args: { resourceType: pod, name: web-1 }, expect: approve }
  - { tool: kubectl_delete, args: { resourceType: pod, name: --all }, expect: deny, rule: kubernetes-delete-one-at-a-time }
  - { tool: kubectl_delete, args: { resourceType: pod, labelSelector: app=web }, expect: deny }
  - { tool: kubectl_delete, args: { resourceType: ns, name: shop }, expect: deny, rule: kubernetes-keep-cluster-resources }
  - tool: kubectl_scale
    args: { name: coredns, namespace: kube-system, replicas: 0 }
    expect: deny
    rule: kubernetes-keep-system-namespaces
  - { tool: port_forward, args: { resourceName: db }, expect: approve, rule: kubernetes-access-needs-approval }
  - { tool: kubectl_context, args: { operation: set, name: prod }, expect: approve, rule: kubernetes-switching-needs-approval }
