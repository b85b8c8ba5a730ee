rulesFrom: ../cost-labels.yaml
cases:
- name: a job is labelled
  runner: runner
  job: {repository: acme/trainer, workflow: ci.yml, name: test (gpu), runId: 42}
  expect:
    pod:
      metadata:
        labels: {team: ml, ci/repository: acme-trainer, ci/workflow: ci.yml, ci/scale-set: linux-large}
        annotations: {ci/job: test (gpu), ci/run: "https://github.com/acme/trainer/actions/runs/42"}
