rulesFrom: ../shm.yaml
cases:
- name: every workflow pod gets it
  pod: workflow-0.7
  expect:
    pod:
      spec:
        volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}]
        containers: [{name: $job, volumeMounts: [{name: shm, mountPath: /dev/shm}]}]
- name: a runner pod does not
  pod: runner
  expect: {unchanged: true}
