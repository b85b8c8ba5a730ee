image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: registry.example.com/podtailor
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The rules of the ConfigMap podtailor-rules: a list, or a file's text (--set-file rules=rules.yaml).
# Any other ConfigMap with the label podtailor.dev/rules=true is read too.
rules: []
# Namespaces whose own labelled ConfigMaps are read. Their rules reach only their own pods.
rulesNamespaces: []
# Namespaces of runners, in which headroom and caches work. Rules need no such list.
runnerNamespaces: []
# Refuse a workflow pod that no rule matched.
requireMatch: false
# How long an admission waits for a runner or its job. Keep it below webhook.timeoutSeconds.
factTimeout: 5s
# text or json.
logFormat: text
# More flags for `podtailor serve`.
extraArgs: []

headroom:
  enabled: false
  # Empty means podtailor's default.
  placeholderImage: ""

caches:
  enabled: false

webhook:
  # For workflow and step pods. Ignore lets them run unpatched while podtailor is down.
  failurePolicy: Fail
  reinvocationPolicy: Never
  timeoutSeconds: 10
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
# For API servers that cannot reach the pod network. The restricted level does not allow it.
hostNetwork: false
# Use "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0
port: 8443
adminPort: 8080
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# Both need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  alerts: false
  # The labels by which your Prometheus selects them.
  labels: {}

# Render the Namespace too, for `helm template`. With `helm install`, use --create-namespace.
createNamespace: false
