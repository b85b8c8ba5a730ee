case: a loop of merges keeps the order of the list
rules:
- mutate:
    foreach:
    - list: request.object.spec.containers
      patchStrategicMerge:
        spec:
          containers:
          - name: "{{ element.name }}"
            image: 'mirror.acme.dev/{{ images.containers."{{ element.name }}".path }}'
change:
  spec:
    containers:
    - {name: job, image: mirror.acme.dev/node}
    - {name: redis, image: mirror.acme.dev/acme/redis}
---
case: Ascending turns the list around
rules:
- mutate:
    foreach:
    - list: request.object.spec.containers
      order: Ascending
      patchStrategicMerge: {spec: {containers: [{name: "{{ element.name }}"}]}}
change:
  spec: {containers: [{name: redis, image: "ghcr.io/acme/redis:7"}, {name: job, image: "node:22"}]}
---
case: nested loops have an element, an index, a context and preconditions each
pod:
  spec:
    containers:
    - {name: job, image: node, env: [{name: JOB_A}, {name: KEEP}, {name: JOB_B}]}
    - {name: redis, image: redis}
rules:
- mutate:
    foreach:
    - list: request.object.spec.containers
      context: [{name: prefix, variable: {jmesPath: to_upper(element.name)}}]
      foreach:
      - list: element.env[]
        order: Descending
        preconditions:
          all: [{key: "{{ element1.name }}", operator: Equals, value: "{{ prefix }}_*"}]
        patchesJson6902: |-
          - {op: remove, path: "/spec/containers/{{elementIndex0}}/env/{{elementIndex1}}"}
          - {op: add, path: "/metadata/labels/{{element.name}}", value: "{{element0.name}}"}
change:
  metadata: {labels: {JOB_A: job, JOB_B: job}}
  spec: {containers: [{name: job, image: node, env: [{name: KEEP}]}, {name: redis, image: redis}]}
---
case: request.object stands still during a loop, and catches up for the next
rules:
- mutate:
    foreach:
    - list: request.object.spec.containers
      patchStrategicMerge:
        metadata: {labels: {"{{ element.name }}": "n{{ length(request.object.metadata.labels) }}"}}
    - list: request.object.metadata.labels
      patchStrategicMerge: {spec: {nodeSelector: "{{ element }}"}}
change:
  metadata: {labels: {job: n1, redis: n1}}
  spec: {nodeSelector: {team: ml, job: n1, redis: n1}}
