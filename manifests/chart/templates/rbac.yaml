apiVersion: v1
kind: ServiceAccount
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # Runners, their workflow pods, and the labels of their nodes.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # The job that each runner took.
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [list, watch]
  # Denials and warnings, on runner pods and on rules ConfigMaps.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The kubelet's reason why a workflow pod cannot start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  {{- if .Values.history.enabled }}
  # Keeping learnt sizes within what each namespace allows.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.context.namespaces }}
  # Rules that select by the labels of a pod's namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- if eq .Values.tls.source "podtailor" }}
  # Publishing its CA.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [000-podtailor]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # Rules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # The last good text of each source of rules.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podtailor-last-good]
    verbs: [get, update]
  {{- if eq .Values.tls.source "podtailor" }}
  # Its CA and serving certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podtailor-tls]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if include "podtailor.hasLeader" . }}
  # Electing the replica that runs the controllers.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podtailor]
    verbs: [get, update]
  # Argo CD never creates a Lease, so podtailor does where it is absent.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podtailor]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
{{- $readConfigMaps := list (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list" "watch")) }}
{{- range without .Values.rulesNamespaces .Release.Namespace }}
{{ include "podtailor.role" (list $ "podtailor-rules" . $readConfigMaps) }}
{{- end }}
{{- range without (.Values.context.configMapNamespaces | default list) .Release.Namespace }}
{{ include "podtailor.role" (list $ "podtailor-context" . $readConfigMaps) }}
{{- end }}
{{- if .Values.busyRunners.enabled }}
{{- $labelRunners := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "patch")) }}
{{- range .Values.runnerNamespaces }}
{{ include "podtailor.role" (list $ "podtailor-busy-runners" . $labelRunners) }}
{{- end }}
{{- end }}
{{- if include "podtailor.tenantSelector" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor-tenants
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # The rules of each namespace that rulesNamespaceSelector selects. RBAC cannot select by label.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor-tenants
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor-tenants}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
{{- end }}
