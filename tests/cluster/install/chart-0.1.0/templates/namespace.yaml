{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "restricted" .Values.hostNetwork }}
{{- end }}
