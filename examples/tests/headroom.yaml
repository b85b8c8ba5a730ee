rulesFrom: ../headroom.yaml
cases:
- name: a GPU runner is gated, is protected from Karpenter, and tolerates the GPU nodes
  pod: &new-runner
    metadata: {name: runner, labels: {actions-ephemeral-runner: "True"}}
    spec: {containers: [{name: runner, image: ghcr.io/actions/actions-runner}]}
  scaleSet: gpu-a100
  expect:
    pod:
      metadata:
        annotations:
          podtailor.dev/reserved: cpu=8,memory=32Gi,nvidia.com/gpu=1
          karpenter.sh/do-not-disrupt: "true"
      spec:
        schedulingGates: [{name: podtailor.dev/headroom}]
        tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    warnings: []
- name: other runners start at once
  pod: *new-runner
  scaleSet: linux-large
  expect: {unchanged: true, warnings: []}
- name: the workflow pod fits its reservation, is protected too, and goes through the scheduler
  pod: workflow-0.7
  scaleSet: gpu-a100
  runner:
  - metadata:
      uid: "1234"
      labels: {podtailor.dev/headroom: held}
      annotations: {podtailor.dev/reserved: "cpu=8,memory=32Gi,nvidia.com/gpu=1"}
    spec: {nodeName: node-a}
  - {kind: Node, metadata: {name: node-a, labels: {pool: gpu}}}
  expect:
    pod:
      metadata:
        labels: {podtailor.dev/reservation: "1234"}
        annotations: {karpenter.sh/do-not-disrupt: "true"}
      spec:
        nodeName: null
        affinity: {podAntiAffinity: null}
    warnings: []
