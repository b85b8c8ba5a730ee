{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadataWith" (list . .Values.monitoring.labels dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podtailor}
  endpoints:
    - port: admin
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadataWith" (list . .Values.monitoring.labels dict) | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-dashboard
  namespace: {{ .Release.Namespace | quote }}
  {{- $labels := merge dict (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1") }}
  {{- include "podtailor.metadataWith" (list . $labels dict) | nindent 2 }}
data:
  podtailor.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
