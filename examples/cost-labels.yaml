# Labels by which OpenCost, Kubecost or a cloud bill can split the cost of CI.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cost-labels
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: cost-labels
      match: {pods: [workflow, step]}
      # A missing label is no reason to refuse a job.
      onMissing: skip
      inherit: {labels: [team]}
      mutate:
        patchStrategicMerge:
          metadata:
            labels:
              ci/repository: ${{ labelValue(job.repository) }}
              ci/workflow: ${{ labelValue(job.workflow) }}
              ci/scale-set: ${{ scaleSet }}
            annotations:
              ci/job: ${{ job.name }}
              ci/run: https://github.com/${{ job.repository }}/actions/runs/${{ job.runId }}
