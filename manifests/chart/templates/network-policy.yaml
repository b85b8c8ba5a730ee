{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "podtailor.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.port }}}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: {{ .Values.adminPort }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # podtailor connects only to the API server, and by its address, so it needs no DNS.
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts | default (list 443 6443) }}
        - port: {{ . }}
        {{- end }}
{{- end }}
