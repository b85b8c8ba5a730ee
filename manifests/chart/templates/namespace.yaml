{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  {{- $level := ternary "privileged" "restricted" .Values.hostNetwork }}
  {{- include "podtailor.metadataWith" (list . (dict "pod-security.kubernetes.io/enforce" $level) dict) | nindent 2 }}
{{- end }}
