rulesFrom: ../gpu.yaml
cases:
- name: a pinned pod gets a GPU, through the scheduler
  pod: workflow-0.7
  scaleSet: gpu-a100
  expect:
    pod:
      spec:
        nodeName: null
        nodeSelector: {pool: gpu}
        tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
        containers:
        - {name: $job, resources: {limits: {nvidia.com/gpu: 1}}}
        - {name: $services, resources: {limits: null}}
- name: other scale sets get none
  scaleSet: linux-large
  expect: {unchanged: true, warnings: []}
