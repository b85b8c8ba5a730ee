{{- if .Values.headroom.enabled }}
# Placeholders live apart, so that they use no runner namespace's quota and see none of its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: podtailor-headroom
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: podtailor-headroom
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
description: Pods that hold room for a workflow pod, which preempts them.
# Below any ordinary pod, and above the -10 under which Cluster Autoscaler adds no node.
value: -1
preemptionPolicy: Never
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor-headroom
  namespace: podtailor-headroom
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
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
  labels:
    {{- include "podtailor.labels" $ | nindent 4 }}
rules:
  # Letting a runner go, and deleting one that cannot start.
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
  labels:
    {{- include "podtailor.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-headroom}
subjects:
  {{- include "podtailor.subjects" $ | nindent 2 }}
{{- end }}
{{- end }}
