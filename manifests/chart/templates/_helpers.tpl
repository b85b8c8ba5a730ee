{{/* Names are fixed: a cluster has one podtailor, and its grants are by name. */}}

{{- define "podtailor.selectorLabels" -}}
app.kubernetes.io/name: podtailor
app.kubernetes.io/component: webhook
{{- end }}

{{- define "podtailor.labels" -}}
{{- $own := dict "app.kubernetes.io/name" "podtailor" "app.kubernetes.io/version" .Chart.AppVersion }}
{{- merge $own (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* The labels and annotations of any object. */}}
{{- define "podtailor.metadata" -}}
{{ include "podtailor.metadataWith" (list . dict dict) }}
{{- end }}

{{/* The same, with more of each. Takes (list $ LABELS ANNOTATIONS). */}}
{{- define "podtailor.metadataWith" -}}
{{- $ := first . -}}
labels:
  {{- merge dict (index . 1 | default dict) (include "podtailor.labels" $ | fromYaml) | toYaml | nindent 2 }}
{{- with merge dict (index . 2) ($.Values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The same, for an object that holds users' data. Helm, Argo CD and Flux then never delete it,
     and kubectl can leave it out by its label. Takes (list $ LABELS). */}}
{{- define "podtailor.keptMetadata" -}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" -}}
{{ include "podtailor.metadataWith" (list (first .) (merge (dict "podtailor.dev/keep" "true") (last .)) $annotations) }}
{{- end }}

{{/* The labels and annotations of a pod template. Takes (list $ SELECTOR_LABELS ANNOTATIONS). */}}
{{- define "podtailor.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- merge dict (index . 1) ($values.podLabels | default dict) ($values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with merge dict (index . 2) ($values.podAnnotations | default dict) ($values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "podtailor.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The next three give "true", or nothing. */}}

{{/* Whether a controller is on, so that the replicas elect a leader. */}}
{{- define "podtailor.hasLeader" -}}
{{ if or .Values.headroom.enabled .Values.caches.enabled .Values.busyRunners.enabled .Values.reports.enabled }}true{{ end }}
{{- end }}

{{/* OpenShift gives each namespace a range of user ids, and refuses a pod that names another. */}}
{{- define "podtailor.isOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* Whether Helm deletes an object once this release does not render it. Takes (list $ ANNOTATIONS). */}}
{{- define "podtailor.wouldBeDeleted" -}}
{{- $release := (first .).Release }}{{ $annotations := last . }}
{{- $owner := list (get $annotations "meta.helm.sh/release-namespace") (get $annotations "meta.helm.sh/release-name") }}
{{- if and (deepEqual $owner (list $release.Namespace $release.Name)) (ne (get $annotations "helm.sh/resource-policy") "keep") }}true{{ end }}
{{- end }}

{{/* For the notes, and for `helm template`, which prints none. */}}
{{- define "podtailor.resizeNotice" -}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and .Values.headroom.enabled (semverCompare "<1.33.0-0" $version) -}}
Kubernetes {{ $version }} cannot resize pods by default. Headroom still works, but it reserves each runner's CPU and memory twice until the job starts. Kubernetes 1.33 and later avoid that.
{{- end }}
{{- end }}

{{/* rulesNamespaceSelector as a list of expressions, in JSON. */}}
{{- define "podtailor.tenantExpressions" -}}
{{- $expressions := list }}
{{- range $key, $value := .Values.rulesNamespaceSelector.matchLabels }}
{{- $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- concat $expressions (.Values.rulesNamespaceSelector.matchExpressions | default list) | default list | toJson }}
{{- end }}

{{/* The same, as kubectl's --selector takes it; or nothing, where it has no expression. */}}
{{- define "podtailor.tenantSelector" -}}
{{- $terms := list }}
{{- range include "podtailor.tenantExpressions" . | fromJsonArray }}
{{- if eq .operator "Exists" }}
{{- $terms = append $terms .key }}
{{- else if eq .operator "DoesNotExist" }}
{{- $terms = append $terms (print "!" .key) }}
{{- else if and (eq .operator "In") (eq (len .values) 1) }}
{{- $terms = append $terms (print .key "=" (first .values)) }}
{{- else }}
{{- $terms = append $terms (printf "%s %s (%s)" .key (lower .operator) (join "," .values)) }}
{{- end }}
{{- end }}
{{- join "," $terms }}
{{- end }}

{{/* The subjects of every binding. */}}
{{- define "podtailor.subjects" -}}
- kind: ServiceAccount
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* A Role, and its binding to podtailor. Takes (list $ NAME NAMESPACE RULES). */}}
{{- define "podtailor.role" -}}
{{- $ := first . }}{{ $name := index . 1 }}{{ $namespace := index . 2 -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
rules:
  {{- toYaml (last .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- include "podtailor.subjects" $ | nindent 2 }}
{{- end }}

{{/* The metadata of both webhook configurations. They run in name order, and identity
     webhooks (EKS, Azure) must come after a rule has set the service account. Unless it is told
     not to, AKS adds to each namespaceSelector, and the next upgrade fails with a conflict. */}}
{{- define "podtailor.registrationMetadata" -}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if eq .Values.tls.source "certManager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/podtailor") }}
{{- end -}}
name: 000-podtailor
{{ include "podtailor.metadataWith" (list . dict $annotations) }}
{{- end }}

{{/* How the API server calls a path. Takes (list $ PATH). A caBundle that another party
     keeps is left out, since an empty one would reset it at each upgrade. */}}
{{- define "podtailor.call" -}}
{{- $ := first . -}}
admissionReviewVersions: [v1]
timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    name: podtailor
    namespace: {{ $.Release.Namespace | quote }}
    path: {{ last . }}
    port: 443
  {{- if and (eq $.Values.tls.source "secret") $.Values.tls.caBundle }}
  caBundle: {{ $.Values.tls.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/* What the mutating webhooks share. Leaving out its own namespace lets podtailor
     start while it is down. */}}
{{- define "podtailor.mutation" -}}
{{ include "podtailor.call" (list . "/mutate") }}
sideEffects: NoneOnDryRun
reinvocationPolicy: {{ .Values.webhook.reinvocationPolicy }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list .Release.Namespace "kube-system" | uniq | toJson }}
    {{- with .Values.webhook.namespaceExpressions }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* What the validating webhooks share. They fail open, so that rules can be corrected while
     podtailor is down. */}}
{{- define "podtailor.validation" -}}
failurePolicy: Ignore
rules:
  - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps], scope: Namespaced}
objectSelector:
  matchLabels: {podtailor.dev/rules: "true"}
{{ include "podtailor.call" (list . "/validate") }}
sideEffects: None
{{- end }}
