rulesFrom: ../repository-identity.yaml
cases:
- name: its job gets the account
  job: {repository: Acme/Trainer}
  scaleSet: linux-large
  expect: &trainer
    pod: {spec: {serviceAccountName: trainer}}
- name: so does a step with hooks 0.7
  pod: step-0.7
  job: {repository: acme/trainer}
  scaleSet: linux-large
  expect: *trainer
- name: so does a step with hooks 0.8
  pod: step-0.8
  job: {repository: acme/trainer}
  scaleSet: linux-large
  expect: *trainer
- name: another repository does not
  job: {repository: acme/trainer-docs}
  scaleSet: linux-large
  expect: {unchanged: true}
- name: nor does a job that is not known
  expect: {unchanged: true, warnings: trainer-identity was skipped}
