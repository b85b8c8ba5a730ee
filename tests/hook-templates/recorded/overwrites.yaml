metadata:
  name: ignored
  labels: {team: ml}
  annotations: {note: "${{ plain text }}", empty: }
spec:
  labels: {app: dropped}
  securityContext: {runAsNonRoot: true, fsGroup: null}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: pool, operator: In, values: [gpu]}]
  imagePullSecrets: [{name: registry}]
  initContainers:
  - {name: warm, image: "alpine:3.20"}
  tolerations:
  - {operator: Exists}
  containers:
  - name: $job
    image: ignored
    command: [sleep, infinity]
    envFrom: [{configMapRef: {name: site}}]
    resources:
      limits: {cpu: "2"}
