{{- if .Values.networkPolicy.enabled }}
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
      from:
        # An API server that tunnels, as by konnectivity, arrives from a pod there.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
        {{- toYaml .Values.networkPolicy.webhookFrom | nindent 8 }}
    - ports: [{port: {{ .Values.adminPort }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # podtailor connects only to the API server, and by its address, so it needs no DNS.
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
{{- end }}
