rulesFrom: ../repository-identity.yaml
cases:
- name: its job gets the account
  namespace: arc-trainer
  scaleSet: trainer
  job: &main {repository: Acme/Trainer, workflowRef: refs/heads/main}
  expect: &trainer {pod: {spec: {serviceAccountName: trainer}}}
- name: so does a step with hooks 0.7
  pod: step-0.7
  namespace: arc-trainer
  scaleSet: trainer
  job: *main
  expect: *trainer
- name: so does a step with hooks 0.8
  pod: step-0.8
  namespace: arc-trainer
  scaleSet: trainer
  job: *main
  expect: *trainer
- name: a pull request does not
  namespace: arc-trainer
  scaleSet: trainer
  job: {repository: acme/trainer, workflowRef: refs/pull/7/merge}
  expect: {unchanged: true}
- name: nor does another repository
  namespace: arc-trainer
  scaleSet: trainer
  job: {repository: acme/trainer-docs}
  expect: {unchanged: true}
- name: nor does its job on a shared scale set
  namespace: arc-trainer
  scaleSet: linux-large
  job: *main
  expect: {unchanged: true}
- name: nor does a scale set of that name elsewhere
  namespace: arc-runners
  scaleSet: trainer
  job: *main
  expect: {unchanged: true}
- name: a job that is not known is refused
  namespace: arc-trainer
  scaleSet: trainer
  expect: {denied: trainer-identity}
