case: +() sets only what is absent
rules:
- mutate:
    patchStrategicMerge:
      metadata: {labels: {+(team): other, +(pool): small}, annotations: {+(owner): ci}}
change:
  metadata: {labels: {pool: small}, annotations: {owner: ci}}
---
case: () in a list picks the entries that fit
rules:
- mutate:
    patchStrategicMerge:
      spec: {containers: [{(image): "ghcr.io/* | quay.io/*", imagePullPolicy: Always}]}
change:
  spec:
    containers:
    - {name: redis, image: "ghcr.io/acme/redis:7", imagePullPolicy: Always}
    - {name: job, image: "node:22"}
---
case: () can be negated
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{(name): "!redis", tty: true}]}}}
change:
  spec:
    containers:
    - {name: job, image: "node:22", tty: true}
    - {name: redis, image: "ghcr.io/acme/redis:7"}
---
case: () on a list that the pod lacks adds no list, and the rest applies
rules:
- mutate: {patchStrategicMerge: {spec: {initContainers: [{(name): "*", tty: true}], hostname: ci}}}
change: {spec: {hostname: ci}}
---
case: () outside a list guards the whole patch
rules:
- mutate:
    patchStrategicMerge:
      metadata: {labels: {(team): web}}
      spec: {hostname: web}
- mutate:
    patchStrategicMerge:
      metadata: {labels: {(team): "m?"}}
      spec: {subdomain: ml}
change: {spec: {subdomain: ml}}
---
case: () compares quantities and ranges by their value
pod:
  spec:
    priority: 7
    containers:
    - {name: small, image: node, resources: {limits: {memory: 900Mi}}}
    - {name: large, image: node, resources: {limits: {memory: 2Gi}}}
rules:
- mutate:
    patchStrategicMerge:
      spec:
        (priority): 1-10
        containers: [{resources: {limits: {(memory): ">=1Gi & <4Gi"}}, tty: true}]
change:
  spec:
    containers:
    - {name: large, image: node, resources: {limits: {memory: 2Gi}}, tty: true}
    - {name: small, image: node, resources: {limits: {memory: 900Mi}}}
---
case: () on a map asks that it be there, and +() adds to it
pod:
  spec: {volumes: [{name: keys, secret: {secretName: keys}}, {name: work, emptyDir: {medium: Memory}}]}
rules:
- mutate: {patchStrategicMerge: {spec: {volumes: [{(emptyDir): {+(sizeLimit): 1Gi}}]}}}
change:
  spec:
    volumes:
    - {name: work, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
    - {name: keys, secret: {secretName: keys}}
---
case: <() needs one entry that fits, and changes none
rules:
- mutate:
    patchStrategicMerge:
      spec: {containers: [{<(image): ghcr.io/*}], imagePullSecrets: [{name: ghcr}]}
- mutate:
    patchStrategicMerge:
      spec: {containers: [{<(image): quay.io/*}], imagePullSecrets: [{name: quay}]}
change: {spec: {imagePullSecrets: [{name: ghcr}]}}
---
case: =() and X() work inside a condition
pod:
  spec:
    containers:
    - {name: job, image: node, securityContext: {runAsUser: 5}}
    - {name: root, image: node, securityContext: {runAsUser: 0}}
    - {name: dind, image: docker, securityContext: {privileged: true}}
rules:
- mutate:
    patchStrategicMerge:
      metadata: {labels: {plain: some}}
      spec: {containers: [{<(securityContext): {=(runAsUser): ">0", X(privileged): "null"}}]}
- mutate:
    patchStrategicMerge:
      metadata: {labels: {high: some}}
      spec: {containers: [{<(securityContext): {=(runAsUser): ">9", X(privileged): "null"}}]}
change: {metadata: {labels: {plain: some}}}
---
case: the first container decides a +() for all
pod:
  spec: {containers: [{name: job, image: node}, {name: redis, image: redis, workingDir: /data}]}
rules:
- mutate: {patchStrategicMerge: {spec: {containers: [{(name): "*", +(workingDir): /work}]}}}
change:
  spec:
    containers:
    - {name: job, image: node, workingDir: /work}
    - {name: redis, image: redis, workingDir: /work}
