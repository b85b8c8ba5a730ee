apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "podtailor.registrationMetadata" . | nindent 2 }}
webhooks:
  # The pods that the container hooks create: the only ones that an outage can hold up.
  - name: workflow-pods.podtailor.dev
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: runner-pod, operator: Exists}
    {{- include "podtailor.mutation" . | nindent 4 }}
  - name: runner-pods.podtailor.dev
    failurePolicy: Ignore
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: actions-ephemeral-runner, operator: In, values: ["True"]}
        - {key: runner-pod, operator: DoesNotExist}
    {{- include "podtailor.mutation" . | nindent 4 }}
  # Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
  - name: step-jobs.podtailor.dev
    failurePolicy: Ignore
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
webhooks:
  # It fails open, so that rules can be mended while podtailor is down.
  - name: rules.podtailor.dev
    failurePolicy: Ignore
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps], scope: Namespaced}
    objectSelector:
      matchLabels: {podtailor.dev/rules: "true"}
    {{- include "podtailor.call" (list . "/validate") | nindent 4 }}
    sideEffects: None
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ prepend .Values.rulesNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}
