{{- if not .Values.config.upstreams }}
{{- fail "add a server under config.upstreams" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.config.store) }}
{{- fail "replicas share their state in PostgreSQL; set config.store" }}
{{- end }}
{{- if not (or .Values.tlsSecret .Values.config.plain_http) }}
{{- fail "set tlsSecret, or config.plain_http: true behind a load balancer or mesh that ends TLS" }}
{{- end }}
{{- $name := include "tidegate.name" . }}
{{- $hosts := .Values.config.hosts | default list }}
{{- range list $name (printf "%s-admin" $name) }}
{{- $long := printf "%s.%s" . $.Release.Namespace }}
{{- $hosts = concat $hosts (list . $long (printf "%s.svc" $long) (printf "%s.svc.cluster.local" $long)) }}
{{- end }}
{{- $config := mergeOverwrite (deepCopy .Values.config) (dict "listen" "0.0.0.0:8484" "admin" "0.0.0.0:8485" "hosts" $hosts) }}
{{- if .Values.tlsSecret }}
{{- $_ := set $config "tls" (dict "cert" "/etc/tidegate-tls/tls.crt" "key" "/etc/tidegate-tls/tls.key") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
data:
  {{- range $file, $text := .Values.files }}
  {{ $file }}: {{ $text | quote }}
  {{- end }}
  tidegate.yaml: |
    {{- toYaml $config | nindent 4 }}
