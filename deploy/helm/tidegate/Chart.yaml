apiVersion: v2
name: tidegate
description: A transparent MCP gateway with an audit log, human approval, policy and limits
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
