rulesFrom: ../team-limits.yaml
cases:
- name: an ordinary job
  namespace: team-web
  expect: {unchanged: true, warnings: []}
- name: too many CPUs
  namespace: team-web
  pod:
    metadata: &metadata {name: r-workflow, labels: {runner-pod: r}}
    spec:
      containers: [{name: job, image: i, resources: {limits: {cpu: 64}}}]
  expect: {denied: "at most 16 CPUs, not 64"}
- name: a privileged init container
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      initContainers: [{name: setup, image: i, securityContext: {privileged: true}}]
      containers: [{name: job, image: i}]
  expect: {denied: may not be privileged}
- name: an init container with a capability
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      initContainers: [{name: setup, image: i, securityContext: {capabilities: {add: [SYS_ADMIN]}}}]
      containers: [{name: job, image: i}]
  expect: {denied: may not add capabilities}
- name: no seccomp profile
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      securityContext: {seccompProfile: {type: Unconfined}}
      containers: [{name: job, image: i}]
  expect: {denied: may not be unconfined}
- name: the node's disk
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      volumes: [{name: host, hostPath: {path: /}}]
      containers: [{name: job, image: i}]
  expect: {denied: hostPath}
- name: the node's processes
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      hostPID: true
      containers: [{name: job, image: i}]
  expect: {denied: hostPID}
- name: the node's shared memory
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      hostIPC: true
      containers: [{name: job, image: i}]
  expect: {denied: hostIPC}
- name: the node's network
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      hostNetwork: true
      containers: [{name: job, image: i}]
  expect: {denied: hostNetwork}
- name: a system priority class
  namespace: team-web
  pod:
    metadata: *metadata
    spec:
      priorityClassName: system-node-critical
      containers: [{name: job, image: i}]
  expect: {denied: the only priority class}
- name: the deployer's account in its own repository
  pod: &deployer
    metadata: *metadata
    spec: {serviceAccountName: deployer, containers: [{name: job, image: i}]}
  namespace: team-deploy
  scaleSet: deploy
  job: &main {repository: acme/deploy, workflowRef: refs/heads/main}
  expect: {unchanged: true}
- name: the deployer's account in another
  pod: *deployer
  namespace: team-deploy
  scaleSet: deploy
  job: {repository: acme/web}
  expect: &refused {denied: only acme/deploy}
- name: the deployer's account for a pull request
  pod: *deployer
  namespace: team-deploy
  scaleSet: deploy
  job: {repository: acme/deploy, workflowRef: refs/pull/7/merge}
  expect: *refused
- name: the deployer's account on another scale set
  pod: *deployer
  namespace: team-deploy
  scaleSet: linux
  job: *main
  expect: *refused
- name: the deployer's account in another namespace
  pod: *deployer
  namespace: team-web
  scaleSet: deploy
  job: *main
  expect: *refused
