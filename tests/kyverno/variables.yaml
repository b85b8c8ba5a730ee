case: a variable alone keeps its type, and in a longer string is text
rules:
- mutate:
    patchStrategicMerge:
      metadata:
        annotations:
          where: "{{request.namespace}}/{{request.object.metadata.name}}{{request.operation}}"
          all: "labels: {{ request.object.metadata.labels }}"
      spec:
        priority: "{{ multiply(length(request.object.spec.containers), `10`) }}"
        nodeSelector: "{{ request.object.metadata.labels }}"
change:
  metadata: {annotations: {where: ci/buildCREATE, all: 'labels: {"team":"ml"}'}}
  spec: {priority: 20, nodeSelector: {team: ml}}
---
case: variables stand in keys, and inside each other
rules:
- mutate:
    patchStrategicMerge:
      metadata:
        labels:
          "{{ request.object.metadata.labels.team }}": member
          +(tag-{{ request.namespace }}): '{{ images.containers."{{ request.object.spec.containers[1].name }}".tag }}'
change: {metadata: {labels: {ml: member, tag-ci: "7"}}}
---
case: a backslash escapes, and a shallow variable stays as it is
pod: {metadata: {annotations: {vault: "{{ .Data.token }}"}}}
rules:
- mutate:
    patchStrategicMerge:
      metadata:
        annotations:
          escaped: '\{{ .Values }} \$(HOME)'
          shallow: "x{{- request.object.metadata.annotations.vault }}"
change: {metadata: {annotations: {escaped: "{{ .Values }} $(HOME)", shallow: "x{{ .Data.token }}"}}}
---
case: "@ is the same place in the pod, and a reference another place in the patch"
rules:
- mutate:
    patchStrategicMerge:
      metadata: {labels: {team: "{{ to_upper('{{@}}') }}"}}
      spec: {hostname: builder, subdomain: $(./../hostname), nodeName: $(/mutate/patchStrategicMerge/spec/hostname)}
change:
  metadata: {labels: {team: ML}}
  spec: {hostname: builder, subdomain: builder, nodeName: builder}
---
case: "|| gives a default for a missing key"
rules:
- mutate: {patchStrategicMerge: {spec: {hostname: "{{ request.object.metadata.annotations.host || 'none' }}"}}}
change: {spec: {hostname: none}}
---
case: a missing key with no default is an error
rules:
- mutate: {patchStrategicMerge: {spec: {hostname: "{{ request.object.metadata.labels.host }}"}}}
fails: "`request.object.metadata.labels.host`: it reads a key that is not there"
---
case: context variables see those before them, and one that fails matters only if it is read
rules:
- context:
  - {name: pools, variable: {value: {ml: gpu, web: small}}}
  - {name: pool, variable: {value: "{{ pools }}", jmesPath: "{{ request.object.metadata.labels.team }}"}}
  - {name: zone, variable: {jmesPath: request.object.metadata.labels.zone, default: any}}
  - {name: unread, variable: {jmesPath: request.object.spec.absent}}
  mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: "{{ pool }}", zone: "{{ zone }}"}}}}
change: {spec: {nodeSelector: {pool: gpu, zone: any}}}
---
case: each rule sees the result of the last
rules:
- mutate: {patchStrategicMerge: {metadata: {labels: {pool: gpu}}}}
- match: {any: [{resources: {kinds: [Pod], selector: {matchLabels: {pool: gpu}}}}]}
  mutate: {patchStrategicMerge: {spec: {hostname: "{{ request.object.metadata.labels.pool }}"}}}
change: {metadata: {labels: {pool: gpu}}, spec: {hostname: gpu}}
---
case: a pod with no namespace is in default
pod: {metadata: {namespace: null}}
rules:
- mutate: {patchStrategicMerge: {spec: {hostname: "{{ request.object.metadata.namespace }}"}}}
change: {spec: {hostname: default}}
