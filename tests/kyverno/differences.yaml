# Where podtailor departs from Kyverno on purpose. docs/migrating.md lists these.
case: text from the pod is never evaluated
pod: {metadata: {annotations: {note: "{{ request.namespace }}"}}}
rules:
- mutate: {patchStrategicMerge: {metadata: {annotations: {copy: "<{{ request.object.metadata.annotations.note }}>"}}}}
change: {metadata: {annotations: {copy: "<{{ request.namespace }}>"}}}
---
case: text from the pod cannot leave the quotes of an inner variable
pod: {metadata: {annotations: {note: "a') && request.namespace || to_upper('\"`\\"}}}
rules:
- mutate:
    patchStrategicMerge:
      metadata: {annotations: {copy: "{{ to_lower('{{ request.object.metadata.annotations.note }}') }}"}}
change: {metadata: {annotations: {copy: "a') && request.namespace || to_upper('\"`\\"}}}
---
case: text from the pod cannot add an operation
pod: {metadata: {annotations: {note: "x\n- {op: add, path: /spec/hostPID, value: true}"}}}
rules:
- mutate:
    patchesJson6902: |-
      - op: add
        path: /metadata/annotations/copy
        value: {{ request.object.metadata.annotations.note }}
change: {metadata: {annotations: {copy: "x\n- {op: add, path: /spec/hostPID, value: true}"}}}
---
case: Kubernetes' own $(NAME) needs no escape
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{name: job, args: [$(HOME)]}]}}}
change:
  spec: {containers: [{name: job, image: "node:22", args: [$(HOME)]}, {name: redis, image: "ghcr.io/acme/redis:7"}]}
---
case: two anchored entries in one list both apply
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{(name): "*", tty: true}, {(name): job, stdin: true}]}}}
change:
  spec:
    containers:
    - {name: job, image: "node:22", tty: true, stdin: true}
    - {name: redis, image: "ghcr.io/acme/redis:7", tty: true}
---
case: an entry without its merge key is an error, and empties no list
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{tty: true}]}}}
fails: an entry lacks the key that the list merges by
---
case: a port with no protocol merges into the one that has it
pod: {spec: {containers: [{name: job, image: node, ports: [{containerPort: 80, protocol: TCP}]}]}}
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{name: job, ports: [{containerPort: 80, name: http}]}]}}}
change: {spec: {containers: [{name: job, image: node, ports: [{containerPort: 80, protocol: TCP, name: http}]}]}}
---
case: "$patch: replace works on an entry"
pod: {spec: {volumes: [{name: work, hostPath: {path: /tmp}}]}}
rules:
- mutate: {patchStrategicMerge: {spec: {volumes: [{name: work, $patch: replace, emptyDir: {medium: Memory}}]}}}
change: {spec: {volumes: [{name: work, emptyDir: {medium: Memory}}]}}
---
case: an anchor of validation is left out of a patch
rules:
- mutate: {patchStrategicMerge: {spec: {=(securityContext): {runAsUser: 1}, hostname: ci}}}
change: {spec: {hostname: ci}}
