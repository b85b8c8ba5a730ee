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
- name: the deployer's account in its own repository
  namespace: team-web
  job: {repository: acme/deploy}
  pod: &deployer
    metadata: *metadata
    spec: {serviceAccountName: deployer, containers: [{name: job, image: i}]}
  expect: {unchanged: true}
- name: the deployer's account in another
  namespace: team-web
  job: {repository: acme/web}
  pod: *deployer
  expect: {denied: only acme/deploy}
