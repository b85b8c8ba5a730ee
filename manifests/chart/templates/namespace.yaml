{{- /* Helm deletes what a release no longer renders, so a Namespace that this release owns is
       rendered until it is protected. */}}
{{- $live := dig "metadata" "annotations" dict (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if or .Values.createNamespace (include "podtailor.wouldBeDeleted" (list . $live)) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  {{- $level := ternary "privileged" "restricted" .Values.hostNetwork }}
  {{- include "podtailor.keptMetadata" (list . (dict "pod-security.kubernetes.io/enforce" $level)) | nindent 2 }}
{{- end }}
