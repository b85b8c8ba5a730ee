{{- if .Values.caches.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor-caches
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # Which nodes a volume can reach, and which static volumes are available.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  # One watch of claims, however many runner namespaces there are.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  # How a claim of each class gets bound.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor-caches
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor-caches}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
{{- range uniq .Values.runnerNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-caches
  namespace: {{ quote . }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
rules:
  # Keeping the pools, and lending their claims.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor-caches
  namespace: {{ quote . }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-caches}
subjects:
  {{- include "podtailor.subjects" $ | nindent 2 }}
{{- end }}
{{- end }}
