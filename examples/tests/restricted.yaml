rulesFrom: ../restricted.yaml
cases:
- name: every container is confined, and no host port is left
  namespace: arc-restricted
  expect:
    pod:
      spec:
        securityContext: {runAsNonRoot: true}
        initContainers: [{name: $fs-init, securityContext: {allowPrivilegeEscalation: false}}]
        containers:
        - {name: $*, securityContext: {capabilities: {drop: [ALL]}}}
        - {name: $redis, ports: [{containerPort: 6379, hostPort: null}]}
