# podtailor fills in this ConfigMap, its Secret and its Lease. The chart creates them empty, so that
# podtailor needs no grant to create ConfigMaps or Secrets. They name no data, so applying them
# again leaves what podtailor wrote.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-last-good
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.keptMetadata" (list . dict) | nindent 2 }}
{{- if eq .Values.tls.source "podtailor" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: podtailor-tls
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
type: Opaque
{{- end }}
{{- if include "podtailor.hasLeader" . }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
{{- end }}
