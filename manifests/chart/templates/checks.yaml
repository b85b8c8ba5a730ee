{{- /* Values that cannot work together. values.schema.json checks each by itself. */ -}}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled=false works only for a subchart: add `condition: podtailor.enabled` to the dependency in your Chart.yaml" }}
{{- end }}

{{- if and (include "podtailor.hasLeader" .) (not .Values.runnerNamespaces) }}
{{- fail "headroom, caches and busyRunners work only in runnerNamespaces: list the namespaces of your runners there" }}
{{- end }}
