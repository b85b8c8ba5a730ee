# For a parent chart's `condition: podtailor.enabled`.
enabled: true
# Added to every object that the chart creates, and to its pods.
commonLabels: {}
commonAnnotations: {}

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: registry.example.com/podtailor
  # Empty means the chart's appVersion.
  tag: ""
  # As sha256:..., to pin the image whatever its tag points to.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The rules of the ConfigMap podtailor-rules: a list, or a file's text (--set-file rules=rules.yaml).
# With none, the chart has no such ConfigMap. Any other with the label podtailor.dev/rules=true is read too.
rules: []
# Namespaces whose own labelled ConfigMaps are read. Their rules reach only their own pods.
rulesNamespaces: []
# A label selector (matchLabels, matchExpressions). Each namespace that it selects counts as one of
# rulesNamespaces, with no upgrade. podtailor is then allowed to list ConfigMaps in the whole cluster.
rulesNamespaceSelector: {}
# What the rules of those namespaces may also use: any of runners, headroom and caches.
tenantsMay: []
# Namespaces of runners, in which headroom, caches, busy runners and reports work. Rules need no such list.
runnerNamespaces: []
# Refuse a workflow pod that no rule matched.
requireMatch: false
# How long a rule that can do without the runner or its job waits for them. A rule that needs them
# waits as long as webhook.timeoutSeconds allows.
factTimeout: 5s
# text or json.
logFormat: text
# More flags for `podtailor serve`.
extraArgs: []
# More environment variables for its container, as in a pod.
extraEnv: []

headroom:
  enabled: false
  # Empty means podtailor's default.
  placeholderImage: ""
  # Secrets for that image, as in a pod. Create them in the namespace podtailor-headroom.
  imagePullSecrets: []
  # The placeholders' user id, or none. Empty means 65535, and none on OpenShift.
  placeholderUser: ""
  # The Jobs that remove the scheduling gates from waiting runners, after an uninstall and after an
  # upgrade that turns headroom off. auto leaves them out of `helm template`.
  # Under Argo CD, use always. Or never.
  uninstallHook: auto

caches:
  enabled: false

# Apply rules with `match: {pods: busyRunner}` to runners that have a job, in runnerNamespaces.
busyRunners:
  enabled: false

# Serve `report` and `giveUpAfter` to the runners of runnerNamespaces.
reports:
  enabled: false
  # The port on which jobs reach podtailor, in its pods and in its Service.
  port: 8444

# Keep a record of each job. It adds the observer, a Deployment with a database.
history:
  enabled: false
  # How long a job's record is kept.
  retention: 30d
  # At this size the database drops its oldest records. Empty means 80% of the volume.
  maxSize: ""
  storage:
    # Keep the database in an emptyDir, which is lost with the pod, instead of a claim.
    emptyDir: false
    size: 5Gi
    # Empty means the cluster's default.
    storageClassName: ""
    # Give its size too, since `helm template` cannot read it.
    existingClaim: ""
  # Where CPU and memory usage comes from: metrics-api, kubelet or none.
  usageSource: metrics-api
  # The CA of the kubelets' serving certificates, in PEM, if it is not the cluster's.
  kubeletCA: ""
  # What a core, a GiB and a GPU cost for an hour, such as {cpu: 0.04, memory: 0.005, gpu: 1.2}.
  prices: {}
  # More flags for `podtailor observe`.
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

# What rules may read besides the pod. podtailor watches these only while a rule needs them.
context:
  # Namespaces, as for match.namespaceSelector.
  namespaces: true
  # The ConfigMaps of these namespaces, besides its own and rulesNamespaces.
  configMapNamespaces: []

webhook:
  # With Ignore, runners, workflow pods and steps run with no rule applied while podtailor is down.
  failurePolicy: Fail
  # Another policy for runners. With Ignore, jobs that need no workflow pod go on during an outage.
  runnerFailurePolicy: ""
  # With IfNeeded, podtailor is called again if a later webhook changes the pod.
  reinvocationPolicy: Never
  # Kubernetes' maximum, since a pod is refused if ARC has not reported its job by then.
  timeoutSeconds: 30
  # Label selector expressions that narrow the namespaces whose pods are sent to podtailor.
  namespaceExpressions: []
  # Refuse a broken rules ConfigMap when it is saved.
  validateRules: true

tls:
  # podtailor: it makes and renews its own. certManager: cert-manager does. secret: you do.
  source: podtailor
  # With certManager or secret: the kubernetes.io/tls Secret to serve from.
  secretName: podtailor-serving-tls
  # With secret: the CA, in PEM. Leave it empty if something else sets each caBundle.
  caBundle: ""
  # With certManager: an issuer that fills in ca.crt. Empty makes a private CA.
  issuerRef: {}
  # A CA, in PEM, that must have signed the API server's client certificate.
  clientCA: ""

replicas: 2
# For API servers that cannot reach the pod network. It needs the privileged Pod Security level.
# A rollout then stops a replica before it starts the next, so keep at least two.
hostNetwork: false
# Use "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0
# On a private GKE cluster, use 10250 or open this port to the control plane.
port: 8443
adminPort: 8080
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
# Name a class above your jobs', so that they cannot preempt podtailor.
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# For the replicas. It does not cover the observer.
networkPolicy:
  enabled: false
  # Who may call the webhook besides the pods of kube-system, as a NetworkPolicy's `from`: the
  # addresses of your control plane, or of your nodes. It must be given.
  webhookFrom: []
  # Who may read the metrics. Empty means anyone.
  metricsFrom: []
  # The ports that podtailor may connect to, besides DNS and its observer.
  apiServerPorts: [443, 6443]

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label grafana_dashboard=1, which Grafana's sidecar loads.
  dashboard: false
  # More labels for those three, by which your Prometheus or Grafana selects them.
  labels: {}

# Render the Namespace too, for `helm template`. It outlives an uninstall.
# With `helm install`, use --create-namespace.
createNamespace: false
