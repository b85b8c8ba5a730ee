{{/* Names are fixed: a cluster has one podtailor, and its grants are by name. */}}

{{- define "podtailor.selectorLabels" -}}
app.kubernetes.io/name: podtailor
app.kubernetes.io/component: webhook
{{- end }}

{{- define "podtailor.labels" -}}
app.kubernetes.io/name: podtailor
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "podtailor.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The subjects of every binding. */}}
{{- define "podtailor.subjects" -}}
- kind: ServiceAccount
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The metadata of both webhook configurations. They run in name order, and identity
     webhooks (EKS, Azure) must come after a rule has set the service account. */}}
{{- define "podtailor.registrationMetadata" -}}
name: 000-podtailor
labels:
  {{- include "podtailor.labels" . | nindent 2 }}
{{- if eq .Values.tls.source "certManager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/podtailor
{{- end }}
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
