{{- if .Values.headroom.enabled }}
{{- with include "podtailor.resizeNotice" . }}
# {{ . }}
{{- end }}
# Placeholders live apart, so that they use no runner namespace's quota and see none of its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: podtailor-headroom
  {{- include "podtailor.metadataWith" (list . (dict "pod-security.kubernetes.io/enforce" "restricted") dict) | nindent 2 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: podtailor-headroom
  {{- include "podtailor.metadata" . | nindent 2 }}
description: Placeholder pods, which reserve capacity for a workflow pod until it preempts them.
# Below any ordinary pod, and above the -10 under which Cluster Autoscaler adds no node.
value: -1
preemptionPolicy: Never
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor-headroom
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # Keeping room in a namespace's quota for each job that has a reservation.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor-headroom
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor-headroom}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-headroom
  namespace: podtailor-headroom
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
{{- range uniq .Values.runnerNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-headroom
  namespace: {{ quote . }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
rules:
  # Removing a runner's scheduling gate, and deleting a runner that cannot start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete]
{{- end }}
{{- range append .Values.runnerNamespaces "podtailor-headroom" | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor-headroom
  namespace: {{ quote . }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-headroom}
subjects:
  {{- include "podtailor.subjects" $ | nindent 2 }}
{{- end }}
{{- end }}
