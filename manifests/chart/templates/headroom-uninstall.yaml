{{/* Removes the scheduling gate from waiting runners. It runs after the deletion, when no webhook is
     left to gate another runner, and so needs a service account of its own. */}}

{{/* Takes (list $ NAMESPACE WEIGHT). */}}
{{- define "podtailor.ungateMetadata" -}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-weight" (last .) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
name: podtailor-ungate
namespace: {{ index . 1 | quote }}
{{ include "podtailor.metadataWith" (list (first .) dict $hook) }}
{{- end }}

{{- if include "podtailor.hasUninstallHook" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podtailor.ungateMetadata" (list . .Release.Namespace "0") | nindent 2 }}
{{- range uniq .Values.runnerNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podtailor.ungateMetadata" (list $ . "0") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podtailor.ungateMetadata" (list $ . "0") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor-ungate}
subjects:
  - {kind: ServiceAccount, name: podtailor-ungate, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podtailor.ungateMetadata" (list . .Release.Namespace "1") | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "podtailor.podMetadata" (list . (dict "app.kubernetes.io/component" "ungate") dict) | nindent 6 }}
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
