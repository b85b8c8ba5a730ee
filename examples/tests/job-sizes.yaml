rulesFrom: ../job-sizes.yaml
cases:
- name: a job that says nothing is small
  expect:
    pod:
      spec:
        initContainers:
        - {name: $fs-init, resources: {requests: {cpu: 100m}}}
        containers:
        - {name: $job, resources: {requests: {cpu: 0.5, memory: 1Gi}}}
        - {name: $redis, resources: {requests: {cpu: 100m}}}
- name: a large job
  env: {JOB_SIZE: large}
  expect:
    pod: {spec: {containers: [{name: $job, resources: {requests: {cpu: 4, memory: 16Gi}}}]}}
- name: a size that does not exist
  env: {JOB_SIZE: huge}
  expect: {denied: JOB_SIZE is "huge"}
