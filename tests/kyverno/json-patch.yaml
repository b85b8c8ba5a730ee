case: add makes the parents that it needs
rules:
- mutate:
    patchesJson6902: |-
      - {op: add, path: /spec/tolerations/-, value: {key: gpu}}
      - {op: add, path: /spec/tolerations/0, value: {key: spot}}
      - {op: add, path: /metadata/annotations/acme.dev~1owner, value: ci}
change:
  metadata: {annotations: {acme.dev/owner: ci}}
  spec: {tolerations: [{key: spot}, {key: gpu}]}
---
case: remove forgives what is absent, and counts from the end
rules:
- mutate:
    patchesJson6902: '[{"op": "remove", "path": "/spec/affinity/nodeAffinity"}, {"op": "remove", "path": "/spec/containers/-1"}]'
change: {spec: {containers: [{name: job, image: "node:22"}]}}
---
case: test, copy, move and replace
rules:
- mutate:
    patchesJson6902: |-
      - {op: test, path: /metadata/labels/team, value: ml}
      - {op: copy, from: /metadata/labels, path: /spec/nodeSelector}
      - {op: move, from: /metadata/labels/team, path: /spec/hostname}
      - {op: replace, path: /spec/nodeSelector/team, value: any}
change:
  metadata: {labels: {team: null}}
  spec: {hostname: ml, nodeSelector: {team: any}}
---
case: replace needs its path
rules:
- mutate: {patchesJson6902: "- {op: replace, path: /spec/hostname, value: ci}"}
fails: "operation 1 of patchesJson6902: its `path` is not in the pod"
---
case: a variable is read as YAML unless it is quoted
pod: {metadata: {labels: {rank: "7"}}}
rules:
- mutate:
    patchesJson6902: |-
      - op: add
        path: /spec/priority
        value: {{ request.object.metadata.labels.rank }}
      - op: add
        path: /spec/hostname
        value: "{{ length(request.object.spec.containers) }}"
      - op: add
        path: /spec/nodeSelector
        value: {{ request.object.metadata.labels }}
change: {spec: {priority: 7, hostname: "2", nodeSelector: {team: ml, rank: "7"}}}
---
case: one expression can give the whole patch
rules:
- mutate:
    patchesJson6902: |-
      {{ request.object.spec.containers[].{op: 'add' path: join('', ['/metadata/labels/', name]), value: 'here'} | to_string(@) }}
change: {metadata: {labels: {job: here, redis: here}}}
