{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "podtailor-rules" }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- $label := dict "podtailor.dev/rules" "true" }}
{{- if .Values.rules }}

{{- if hasKey (dig "metadata" "labels" dict $live) "podtailor.dev/keep" }}
{{- fail "the value `rules` would overwrite the ConfigMap podtailor-rules, which was edited by hand: move its rules elsewhere, and delete it" }}
{{- end }}
{{- $text := .Values.rules }}
{{- if not (kindIs "string" $text) }}
{{- $text = print (toYaml (dict "rules" .Values.rules)) "\n" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-rules
  namespace: {{ .Release.Namespace | quote }}
  {{- $checksum := dict "rules.yaml" $text | toJson | sha256sum }}
  {{- include "podtailor.metadataWith" (list . $label (dict "checksum/rules" $checksum)) | nindent 2 }}
data:
  {{- if kindIs "string" .Values.rules }}
  rules.yaml: {{ toJson $text }}
  {{- else }}
  rules.yaml: |
    {{- trimSuffix "\n" $text | nindent 4 }}
  {{- end }}

{{- else if include "podtailor.wouldBeDeleted" (list . $annotations) }}

{{- /* Helm is about to delete the ConfigMap. If it holds rules that the chart did not write, it is
       rendered once more as it is, and protected. From then on it is the user's own. */}}
{{- $data := $live.data | default dict }}
{{- $isCharts := toJson $data | sha256sum | eq (get $annotations "checksum/rules") }}
{{- $isEmpty := regexReplaceAll "(?m)^\\s*#.*$" (values $data | join "\n") "" | trim | eq "rules: []" }}
{{- if not (or $isCharts $isEmpty) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-rules
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.keptMetadata" (list . (pick $live.metadata.labels "podtailor.dev/rules")) | nindent 2 }}
data: {{ toJson $data }}
{{- end }}

{{- end }}
