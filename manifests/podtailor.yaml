# Rendered from the chart by manifests/render. Edit the chart, not this file.
# Create the namespace podtailor first. It is not in here, so that deleting these objects leaves your rules.
---
# Source: podtailor/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  # A replica that serves nothing must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: podtailor
      app.kubernetes.io/component: webhook
---
# Source: podtailor/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
---
# Source: podtailor/templates/state.yaml
apiVersion: v1
kind: Secret
metadata:
  name: podtailor-tls
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
type: Opaque
---
# Source: podtailor/templates/state.yaml
# podtailor fills in this ConfigMap, its Secret and its Lease. The chart creates them empty, so that
# podtailor needs no grant to create ConfigMaps or Secrets. They name no data, so applying them
# again leaves what podtailor wrote.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-last-good
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
    podtailor.dev/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
---
# Source: podtailor/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtailor
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
rules:
  # Runners, their workflow pods, and the labels of their nodes.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # The job that each runner took.
  - apiGroups: [actions.github.com]
    resources: [ephemeralrunners]
    verbs: [list, watch]
  # Denials and warnings, on runner pods and on rules ConfigMaps.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The kubelet's reason why a workflow pod cannot start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Rules that select by the labels of a pod's namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Publishing its CA.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [000-podtailor]
    verbs: [get, list, watch, patch]
---
# Source: podtailor/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtailor
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtailor}
subjects:
  - kind: ServiceAccount
    name: podtailor
    namespace: "podtailor"
---
# Source: podtailor/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
rules:
  # Rules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # The last good text of each source of rules.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podtailor-last-good]
    verbs: [get, update]
  # Its CA and serving certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podtailor-tls]
    verbs: [get, list, watch, patch]
---
# Source: podtailor/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podtailor}
subjects:
  - kind: ServiceAccount
    name: podtailor
    namespace: "podtailor"
---
# Source: podtailor/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
spec:
  selector:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: admin, port: 8080, targetPort: admin}
---
# Source: podtailor/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podtailor
  namespace: "podtailor"
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: podtailor
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/name: podtailor
    spec:
      serviceAccountName: podtailor
      # The Service's links would be PODTAILOR_ variables, which are podtailor's flags.
      enableServiceLinks: false
      # The shutdown delay, and then the longest that an admission can wait.
      terminationGracePeriodSeconds: 40
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: podtailor
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: podtailor
              app.kubernetes.io/component: webhook
      containers:
        - name: podtailor
          image: "registry.example.com/podtailor:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --namespace=podtailor
            - --listen=0.0.0.0:8443
            - --admin-listen=0.0.0.0:8080
            - --log-format=text
            - --fact-timeout=5s
          ports:
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Source: podtailor/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 000-podtailor
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  # The pods that the container hooks create.
  - name: workflow-pods.podtailor.dev
    failurePolicy: Fail
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: runner-pod, operator: Exists}
    admissionReviewVersions: [v1]
    timeoutSeconds: 30
    clientConfig:
      service:
        name: podtailor
        namespace: "podtailor"
        path: /mutate
        port: 443
    sideEffects: NoneOnDryRun
    reinvocationPolicy: Never
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["podtailor","kube-system"]
  # ARC tries again to create a runner whose call failed, so its job waits and does not fail.
  - name: runner-pods.podtailor.dev
    failurePolicy: Fail
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: actions-ephemeral-runner, operator: In, values: ["True"]}
        - {key: runner-pod, operator: DoesNotExist}
    admissionReviewVersions: [v1]
    timeoutSeconds: 30
    clientConfig:
      service:
        name: podtailor
        namespace: "podtailor"
        path: /mutate
        port: 443
    sideEffects: NoneOnDryRun
    reinvocationPolicy: Never
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["podtailor","kube-system"]
  # Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
  - name: step-jobs.podtailor.dev
    failurePolicy: Fail
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: runner-pod, operator: Exists}
    admissionReviewVersions: [v1]
    timeoutSeconds: 30
    clientConfig:
      service:
        name: podtailor
        namespace: "podtailor"
        path: /mutate
        port: 443
    sideEffects: NoneOnDryRun
    reinvocationPolicy: Never
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["podtailor","kube-system"]
---
# Source: podtailor/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: 000-podtailor
  labels:
    app.kubernetes.io/name: podtailor
    app.kubernetes.io/version: 0.2.0
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: rules.podtailor.dev
    failurePolicy: Ignore
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps], scope: Namespaced}
    objectSelector:
      matchLabels: {podtailor.dev/rules: "true"}
    admissionReviewVersions: [v1]
    timeoutSeconds: 30
    clientConfig:
      service:
        name: podtailor
        namespace: "podtailor"
        path: /validate
        port: 443
    sideEffects: None
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: ["podtailor"]}
