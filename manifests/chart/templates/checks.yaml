{{- /* Values that cannot work together. values.schema.json checks each by itself. */ -}}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled=false works only for a subchart: add `condition: podtailor.enabled` to the dependency in your Chart.yaml" }}
{{- end }}

{{- if and (include "podtailor.hasLeader" .) (not .Values.runnerNamespaces) }}
{{- fail "headroom, caches, busyRunners and reports work only in runnerNamespaces: list the namespaces of your runners there" }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- if not .Values.networkPolicy.webhookFrom }}
{{- fail "networkPolicy.enabled needs networkPolicy.webhookFrom: give an ipBlock for the addresses of your control plane, or of your nodes" }}
{{- end }}
{{- range .Values.networkPolicy.webhookFrom }}
{{- $selectsAllPods := and (hasKey . "namespaceSelector") (not (compact (concat (values (.namespaceSelector | default dict)) (values (.podSelector | default dict))))) }}
{{- $selectsAllAddresses := and (hasSuffix "/0" (dig "ipBlock" "cidr" "" .)) (not (dig "ipBlock" "except" list .)) }}
{{- if or (empty .) $selectsAllPods $selectsAllAddresses }}
{{- fail (printf "networkPolicy.webhookFrom has %s, which admits everybody: name only your control plane or your nodes" (toJson .)) }}
{{- end }}
{{- end }}
{{- end }}
