rulesFrom: ../cloud-identity.yaml
cases:
- name: a job in that namespace gets the account
  namespace: arc-deploy
  expect:
    pod:
      metadata: {labels: {azure.workload.identity/use: "true"}}
      spec: {serviceAccountName: deployer}
- name: a job elsewhere does not
  expect: {unchanged: true}
