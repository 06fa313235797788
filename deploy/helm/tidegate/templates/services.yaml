{{- $name := include "tidegate.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector: {{- include "tidegate.selector" . | nindent 4 }}
  ports:
    - { name: mcp, port: 8484, targetPort: mcp }
---
# Apart, so that publishing the gateway does not publish its console.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  selector: {{- include "tidegate.selector" . | nindent 4 }}
  ports:
    - { name: admin, port: 8485, targetPort: admin }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "tidegate.selector" . | nindent 4 }}
