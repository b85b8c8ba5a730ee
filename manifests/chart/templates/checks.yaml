{{- /* Values that cannot work together. values.schema.json checks each by itself. */ -}}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled=false works only for a subchart: add `condition: podtailor.enabled` to the dependency in your Chart.yaml" }}
{{- end }}

{{- if and (include "podtailor.hasLeader" .) (not .Values.runnerNamespaces) }}
{{- fail "headroom, caches and busyRunners work only in runnerNamespaces: list the namespaces of your runners there" }}
{{- end }}

{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and .Values.headroom.enabled (semverCompare "<1.33.0-0" $version) (not .Values.headroom.skipVersionCheck) }}
{{- fail (printf "headroom resizes pods, which needs Kubernetes 1.33 or later, and this is %s. With `helm template`, give your cluster's version in --kube-version. If you have turned on the feature gate InPlacePodVerticalScaling in 1.32, set headroom.skipVersionCheck=true" $version) }}
{{- end }}
