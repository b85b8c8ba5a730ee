{{- if .Values.history.enabled }}
{{- $source := .Values.history.usageSource -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podtailor-observer
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor-observer
  {{- include "podtailor.metadata" $ | nindent 2 }}
rules:
  # Workflow pods, and the Events about those that never start or are never stored.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
  # The job that each runner took.
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [list, watch]
  {{- if eq $source "metrics-api" }}
  # Usage.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  {{- else if eq $source "kubelet" }}
  # Each kubelet's address, and usage from its /metrics/resource.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes/metrics]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor-observer
  {{- include "podtailor.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor-observer}
subjects:
  - {kind: ServiceAccount, name: podtailor-observer, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-observer
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
rules:
  # The sizes that it published before.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # Publishing sizes. With these names, `create` allows only a server-side apply of one that was deleted.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range until 8 }}
      - podtailor-sizes-{{ . }}
      {{- end }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor-observer
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-observer}
subjects:
  - {kind: ServiceAccount, name: podtailor-observer, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
