apiVersion: v1
kind: ServiceAccount
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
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
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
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
  {{- if or .Values.headroom.enabled .Values.caches.enabled }}
  # Electing the replica that runs the controllers.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podtailor]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
{{- range without .Values.rulesNamespaces .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-rules
  namespace: {{ quote . }}
  labels:
    {{- include "podtailor.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor-rules
  namespace: {{ quote . }}
  labels:
    {{- include "podtailor.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-rules}
subjects:
  {{- include "podtailor.subjects" $ | nindent 2 }}
{{- end }}
