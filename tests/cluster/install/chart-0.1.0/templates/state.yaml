# podtailor fills in this ConfigMap, its Secret and its Lease. RBAC cannot limit `create` to a name,
# so they are made here. They name no data, so applying them again leaves what podtailor wrote.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-last-good
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
{{- if eq .Values.tls.source "podtailor" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: podtailor-tls
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
type: Opaque
{{- end }}
{{- if or .Values.headroom.enabled .Values.caches.enabled }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
{{- end }}
