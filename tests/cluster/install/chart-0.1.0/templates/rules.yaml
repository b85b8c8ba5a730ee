apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-rules
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
    podtailor.dev/rules: "true"
data:
  {{- if not .Values.rules }}
  rules.yaml: |
    # Installing again resets this ConfigMap. Give its rules in the chart's value `rules`, or keep
    # them in ConfigMaps of your own, in this namespace and with the label above. For example:
    #
    # rules:
    # - name: default-size
    #   mutate:
    #     patchStrategicMerge:
    #       spec:
    #         containers:
    #         - name: $job
    #           resources: {requests: {cpu: 1, memory: 2Gi}}
    rules: []
  {{- else if kindIs "string" .Values.rules }}
  rules.yaml: {{ toJson .Values.rules }}
  {{- else }}
  rules.yaml: |
    {{- toYaml (dict "rules" .Values.rules) | nindent 4 }}
  {{- end }}
