rulesFrom: ../small-runner-pool.yaml
cases:
- name: a pod loses its nodeName, and goes to the jobs' pool
  pod: workflow-0.7
  scaleSet: small
  expect:
    pod: {spec: {nodeName: null, nodeSelector: {pool: jobs}}}
- name: a pod that could not follow its work volume is refused
  pod: workflow-0.7
  runner: runner
  scaleSet: small
  expect: {denied: work volume is ReadWriteOnce}
