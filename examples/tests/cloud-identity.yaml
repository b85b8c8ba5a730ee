rulesFrom: ../cloud-identity.yaml
cases:
- name: a job of that scale set gets the account
  namespace: arc-deploy
  scaleSet: deploy
  job: &release {repository: acme/web, workflowRef: refs/tags/v1.0.0}
  expect:
    pod:
      metadata: {labels: {azure.workload.identity/use: "true"}}
      spec: {serviceAccountName: deployer}
- name: a pull request does not
  namespace: arc-deploy
  scaleSet: deploy
  job: {repository: acme/web, workflowRef: refs/pull/7/merge}
  expect: {unchanged: true}
- name: nor does another scale set in that namespace
  namespace: arc-deploy
  scaleSet: linux-large
  job: *release
  expect: {unchanged: true}
- name: nor does a scale set of that name elsewhere
  scaleSet: deploy
  job: *release
  expect: {unchanged: true}
