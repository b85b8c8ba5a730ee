apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "podtailor.registrationMetadata" . | nindent 2 }}
webhooks:
  # The pods that the container hooks create.
  - name: workflow-pods.podtailor.dev
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: runner-pod, operator: Exists}
    {{- include "podtailor.mutation" . | nindent 4 }}
  # ARC tries again to create a runner whose call failed, so its job waits and does not fail.
  - name: runner-pods.podtailor.dev
    failurePolicy: {{ .Values.webhook.runnerFailurePolicy | default .Values.webhook.failurePolicy }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: actions-ephemeral-runner, operator: In, values: ["True"]}
        - {key: runner-pod, operator: DoesNotExist}
    {{- include "podtailor.mutation" . | nindent 4 }}
  # Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
  - name: step-jobs.podtailor.dev
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: runner-pod, operator: Exists}
    {{- include "podtailor.mutation" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "podtailor.registrationMetadata" . | nindent 2 }}
{{- if .Values.webhook.validateRules }}
{{- $listed := prepend .Values.rulesNamespaces .Release.Namespace | uniq }}
webhooks:
  - name: rules.podtailor.dev
    {{- include "podtailor.validation" . | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $listed }}}
  {{- with include "podtailor.tenantExpressions" . | fromJsonArray }}
  # One selector cannot say "listed, or labelled".
  - name: tenant-rules.podtailor.dev
    {{- include "podtailor.validation" $ | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $listed }}}
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
