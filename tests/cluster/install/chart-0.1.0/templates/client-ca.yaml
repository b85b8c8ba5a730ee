{{- with .Values.tls.clientCA }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-client-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" $ | nindent 4 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
