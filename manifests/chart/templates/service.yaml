apiVersion: v1
kind: Service
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "podtailor.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: admin, port: 8080, targetPort: admin}
    {{- if .Values.reports.enabled }}
    - {name: reports, port: {{ .Values.reports.port }}, targetPort: reports}
    {{- end }}
