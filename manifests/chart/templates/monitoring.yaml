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
