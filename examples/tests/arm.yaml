rulesFrom: ../arm.yaml
cases:
- name: a job that asks for ARM gets it
  env: {JOB_ARCH: arm64}
  expect:
    pod: {spec: {nodeSelector: {kubernetes.io/arch: arm64}}}
- name: so do its container steps
  pod: step-0.8
  env: {JOB_ARCH: arm64}
  expect:
    pod: {spec: {nodeSelector: {kubernetes.io/arch: arm64}}}
- name: other jobs stay as they are
  expect: {unchanged: true}
