{{- if .Values.reports.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor-reports
  {{- include "podtailor.metadata" . | nindent 2 }}
rules:
  # Learning which runner a token belongs to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor-reports
  {{- include "podtailor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor-reports}
subjects:
  {{- include "podtailor.subjects" . | nindent 2 }}
{{- /* Its own address, and the observer's. */}}
{{- $readServices := list (dict "apiGroups" (list "") "resources" (list "services") "verbs" (list "list" "watch")) }}
{{ include "podtailor.role" (list $ "podtailor-addresses" .Release.Namespace $readServices) }}
{{- /* Keeping a runner's report on its pod, and giving up on a pod. */}}
{{- $changePods := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "patch" "delete")) }}
{{- range .Values.runnerNamespaces }}
{{ include "podtailor.role" (list $ "podtailor-reports" . $changePods) }}
{{- end }}
{{- end }}
