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
    {{- if .Values.reports.enabled }}
    - ports: [{port: {{ .Values.reports.port }}}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson .Values.runnerNamespaces }}}
    {{- end }}
  egress:
    # Some platforms give pods the API server's name instead of its address.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
    {{- if and .Values.reports.enabled .Values.history.enabled }}
    - ports: [{port: {{ .Values.adminPort }}}]
      to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: podtailor, app.kubernetes.io/component: observer}
    {{- end }}
{{- end }}
