apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tidegate.name" . }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tidegate.selector" . | nindent 6 }}
