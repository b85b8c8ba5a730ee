{{/* Lets gated runners go. It runs after the deletion, when no webhook is left to gate another,
     and so needs an account of its own. */}}
{{- define "podtailor.ungateMetadata" -}}
name: podtailor-ungate
namespace: {{ last . | quote }}
labels:
  {{- include "podtailor.labels" (first .) | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.headroom.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podtailor.ungateMetadata" (list . .Release.Namespace) | nindent 2 }}
{{- range uniq .Values.runnerNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podtailor.ungateMetadata" (list $ .) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podtailor.ungateMetadata" (list $ .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-ungate}
subjects:
  - {kind: ServiceAccount, name: podtailor-ungate, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podtailor.ungateMetadata" (list . .Release.Namespace) | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: podtailor-ungate
      restartPolicy: Never
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: ungate
          image: {{ include "podtailor.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - ungate
            {{- range uniq .Values.runnerNamespaces }}
            - --runner-namespace={{ . }}
            {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
