{{/* Hooks that remove the scheduling gate from runners that no controller will release. They run
     when podtailor's own Roles are gone, and so have an account of their own. Its grant is for the
     cluster, since a runner namespace may be terminating, or no longer listed in the values. */}}

{{/* Takes (list $ NAME EVENTS FLAGS). */}}
{{- define "podtailor.ungateHook" }}
{{- $ := first . }}{{ $name := index . 1 }}
{{- $grant := dict "helm.sh/hook" (index . 2) "helm.sh/hook-weight" "0" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- /* A Job that fails stays, for its log. */}}
{{- $job := merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") $grant }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "podtailor.metadataWith" (list $ dict $grant) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "podtailor.metadataWith" (list $ dict $grant) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "podtailor.metadataWith" (list $ dict $grant) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "podtailor.metadataWith" (list $ dict $job) | nindent 2 }}
spec:
  backoffLimit: 3
  # Less than Helm's timeout of five minutes, so that the Job says why it failed.
  activeDeadlineSeconds: 280
  template:
    metadata:
      {{- include "podtailor.podMetadata" (list $ (dict "app.kubernetes.io/component" "ungate") dict) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      containers:
        - name: ungate
          image: {{ include "podtailor.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            {{- prepend (last .) "ungate" | toYaml | nindent 12 }}
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}

{{- /* kubectl does not know Helm's hooks, and would run the Jobs at once. `lookup` finds nothing
       under `helm template`, so by default they are left out of that output. */}}
{{- $choice := .Values.headroom.uninstallHook }}
{{- if or (eq $choice "always") (and (eq $choice "auto") (lookup "v1" "Namespace" "" "kube-system")) }}

{{- $served := ternary .Values.runnerNamespaces list .Values.headroom.enabled }}
{{- $flags := list (print "--wait-for-replicas=" .Release.Namespace) }}
{{- range $served }}
{{- $flags = append $flags (print "--except=" .) }}
{{- end }}

{{- /* An upgrade needs the Job only if it takes headroom from a namespace. Argo CD cannot look that
       up, and a rollback runs the hooks that were rendered long before it. */}}
{{- $loses := eq $choice "always" }}
{{- range dig "spec" "template" "spec" "containers" list (lookup "apps/v1" "Deployment" .Release.Namespace "podtailor") }}
{{- if has "--headroom" .args }}
{{- range .args }}
{{- if and (hasPrefix "--runner-namespace=" .) (not (has (trimPrefix "--runner-namespace=" .) $served)) }}
{{- $loses = true }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $events := ternary "post-upgrade,post-rollback" "post-rollback" $loses }}
{{- include "podtailor.ungateHook" (list . "podtailor-ungate-upgrade" $events $flags) }}

{{- if .Values.headroom.enabled }}
{{- include "podtailor.ungateHook" (list . "podtailor-ungate" "post-delete" list) }}
{{- end }}
{{- end }}
