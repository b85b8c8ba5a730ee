spec:
  nodeName: null
  affinity: null
  securityContext: {}
  initContainers: []
  tolerations:
  nodeSelector: {pool: gpu}
  containers:
  - name: $job
    args: null
    workingDir: ""
    env:
    resources:
  - name: $redis
    ports: null
