{{- with .Values.tls.clientCA }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-client-ca
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
