case: failurePolicy Ignore leaves the failing rule out whole, and goes on
policy: {spec: {webhookConfiguration: {failurePolicy: Ignore}}}
rules:
- mutate:
    patchesJson6902: |-
      - {op: add, path: /spec/hostname, value: half}
      - {op: replace, path: /spec/absent, value: x}
- mutate: {patchStrategicMerge: {spec: {subdomain: next}}}
change: {spec: {subdomain: next}}
---
case: rules that are not ours are left out, and the rest runs
rules:
- validate: {pattern: {spec: {hostPID: false}}}
- match: {resources: {kinds: [Deployment, Pod/exec]}}
  context: [{name: nodes, apiCall: {urlPath: /api/v1/nodes}}]
  mutate: {patchStrategicMerge: {spec: {replicas: 1}}}
- mutate: {patchStrategicMerge: {spec: {hostname: ci}}}
change: {spec: {hostname: ci}}
---
case: a Pod rule that needs what we lack stops the load
rules:
- context: [{name: nodes, apiCall: {urlPath: /api/v1/nodes}}]
  mutate: {patchStrategicMerge: {spec: {hostname: ci}}}
fails: an `apiCall` to this path is not supported
