# For mcp-server-kubernetes. This pack only tightens. It does not read manifests, so those keep needing approval.
rules:
  - name: kubernetes-no-raw-kubectl
    tools: [kubectl_generic, cleanup]
    hide: true

  - name: kubernetes-secrets-need-approval
    tools: [kubectl_get, kubectl_describe]
    when: args.resourceType.lowerAscii().matches(r"(^|[\s,])secrets?\b")
    action: approve
    message: The result would show the values of secrets.

  - name: kubernetes-delete-one-at-a-time
    tools: kubectl_delete
    when: >-
      !has(args.name) || !is_exact(args.name) || args.name.trim().contains(" ") || args.?allNamespaces.orValue(false) ||
      ["labelSelector", "manifest", "filename"].exists(other, other in args)
    action: deny
    message: Delete one resource per call, by its exact name.

  - name: kubernetes-keep-cluster-resources
    tools: kubectl_delete
    when: >-
      args.?resourceType.orValue("").lowerAscii().matches(
        r"(^|[\s,])(ns|namespaces?|no|nodes?|pv|persistentvolumes?|crds?|customresourcedefinitions?)\b")
    action: deny
    message: Namespaces, nodes, volumes and resource definitions are deleted by people.

  - name: kubernetes-keep-system-namespaces
    tools: ["kubectl_{apply,create,delete,patch,scale,rollout}", "*_helm_chart", exec_in_pod]
    when: args.?namespace.orValue("").trim().startsWith("kube-")
    action: deny
    message: The kube-* namespaces are changed by people.

  - name: kubernetes-access-needs-approval
    tools: [exec_in_pod, port_forward, node_management]
    action: approve

  - name: kubernetes-switching-needs-approval
    tools: kubectl_context
    when: args.?operation.orValue("list") == "set"
    action: approve
    message: Later calls would go to another cluster.
