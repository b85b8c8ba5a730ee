case: maps merge deeply, and null deletes
rules:
- mutate:
    patchStrategicMerge:
      metadata: {labels: {team: null, pool: gpu}}
      spec: {nodeSelector: {pool: gpu}}
change:
  metadata: {labels: {team: null, pool: gpu}}
  spec: {nodeSelector: {pool: gpu}}
---
case: the entries that a patch names come first, in its order
rules:
- mutate:
    patchStrategicMerge:
      spec:
        containers:
        - {name: redis, workingDir: /data}
        - {name: proxy, image: envoy}
change:
  spec:
    containers:
    - {name: redis, image: "ghcr.io/acme/redis:7", workingDir: /data}
    - {name: proxy, image: envoy}
    - {name: job, image: "node:22"}
---
case: a list with no merge key is replaced
pod: {spec: {tolerations: [{key: old}], schedulingGates: [{name: old}]}}
rules:
- mutate:
    patchStrategicMerge:
      spec: {tolerations: [{key: new}], schedulingGates: [{name: new}]}
change:
  spec: {tolerations: [{key: new}], schedulingGates: [{name: new}]}
---
case: ports merge by number and protocol, and keep their places
pod:
  spec:
    containers:
    - name: job
      image: node
      ports: [{containerPort: 53, protocol: TCP}, {containerPort: 80, protocol: TCP}]
rules:
- mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: job
          ports: [{containerPort: 80, protocol: TCP, name: http}, {containerPort: 53, protocol: UDP}]
change:
  spec:
    containers:
    - name: job
      image: node
      ports:
      - {containerPort: 53, protocol: UDP}
      - {containerPort: 53, protocol: TCP}
      - {containerPort: 80, protocol: TCP, name: http}
---
case: finalizers are a set
pod: {metadata: {finalizers: [acme.dev/a, acme.dev/b]}}
rules:
- mutate: {patchStrategicMerge: {metadata: {finalizers: [acme.dev/c, acme.dev/b]}}}
change: {metadata: {finalizers: [acme.dev/c, acme.dev/b, acme.dev/a]}}
---
case: $patch deletes an entry, and replaces a map or a list
pod:
  spec:
    securityContext: {runAsUser: 0}
    imagePullSecrets: [{name: old}]
    volumes: [{name: docker, hostPath: {path: /run}}, {name: keys, secret: {secretName: keys}}]
rules:
- mutate:
    patchStrategicMerge:
      spec:
        securityContext: {$patch: replace, fsGroup: 1001}
        imagePullSecrets: [{$patch: replace}, {name: new}]
        volumes: [{name: docker, $patch: delete}, {name: absent, $patch: delete}]
change:
  spec:
    securityContext: {runAsUser: null, fsGroup: 1001}
    imagePullSecrets: [{name: new}]
    volumes: [{name: keys, secret: {secretName: keys}}]
---
case: a number that overwrites a string becomes a string
pod: {spec: {containers: [{name: job, image: node, env: [{name: JOBS, value: "1"}]}]}}
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{name: job, env: [{name: JOBS, value: 4}]}]}}}
change: {spec: {containers: [{name: job, image: node, env: [{name: JOBS, value: "4"}]}]}}
---
case: a map cannot be merged into a list
rules:
- mutate: {patchStrategicMerge: {spec: {containers: {name: job}}}}
fails: cannot merge patchStrategicMerge at `containers`
