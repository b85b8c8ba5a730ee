case: any, all and the older bare filter, with wildcards
rules:
- match: {any: [{resources: {kinds: [Service]}}, {resources: {kinds: [v1/Pod], names: [bu*]}}]}
  mutate: {patchStrategicMerge: {metadata: {labels: {any: x}}}}
- match: {all: [{resources: {kinds: [Pod]}}, {resources: {kinds: [Pod], namespaces: [prod-*]}}]}
  mutate: {patchStrategicMerge: {metadata: {labels: {all: x}}}}
- match: {resources: {kinds: [Pod], name: "b?ild", namespaces: [ci], operations: [CREATE]}}
  mutate: {patchStrategicMerge: {metadata: {labels: {bare: x}}}}
change: {metadata: {labels: {any: x, bare: x}}}
---
case: selectors and annotations
pod: {metadata: {annotations: {acme.dev/size: large}}}
rules:
- match: {resources: {kinds: [Pod], selector: {matchLabels: {"te*": "?l"}}}}
  mutate: {patchStrategicMerge: {metadata: {labels: {wildcard: x}}}}
- match:
    resources:
      kinds: [Pod]
      selector:
        matchExpressions:
        - {key: team, operator: In, values: [ml]}
        - {key: zone, operator: NotIn, values: [a]}
        - {key: zone, operator: DoesNotExist}
  mutate: {patchStrategicMerge: {metadata: {labels: {expressions: x}}}}
- match: {resources: {kinds: [Pod], selector: {matchExpressions: [{key: zone, operator: Exists}]}}}
  mutate: {patchStrategicMerge: {metadata: {labels: {exists: x}}}}
- match: {resources: {kinds: [Pod], annotations: {acme.dev/*: large}}}
  mutate: {patchStrategicMerge: {metadata: {labels: {large: x}}}}
- match: {resources: {kinds: [Pod], annotations: {acme.dev/*: small}}}
  mutate: {patchStrategicMerge: {metadata: {labels: {small: x}}}}
change: {metadata: {labels: {wildcard: x, expressions: x, large: x}}}
---
case: exclude needs any one, or all
rules:
- exclude: {any: [{resources: {names: [other]}}, {resources: {namespaces: [ci]}}]}
  mutate: {patchStrategicMerge: {metadata: {labels: {any: x}}}}
- exclude: {all: [{resources: {names: [other]}}, {resources: {namespaces: [ci]}}]}
  mutate: {patchStrategicMerge: {metadata: {labels: {all: x}}}}
- exclude: {resources: {}}
  mutate: {patchStrategicMerge: {metadata: {labels: {empty: x}}}}
change: {metadata: {labels: {all: x, empty: x}}}
---
case: a Policy reaches its own namespace
policy: {kind: Policy, metadata: {namespace: ci}}
rules:
- mutate: {patchStrategicMerge: {spec: {hostname: ci}}}
change: {spec: {hostname: ci}}
---
case: a Policy reaches no other namespace
policy: {kind: Policy, metadata: {namespace: prod}}
rules:
- mutate: {patchStrategicMerge: {spec: {hostname: ci}}}
---
case: applyRules One stops at the first rule that changes something
policy: {spec: {applyRules: One}}
rules:
- mutate: {patchStrategicMerge: {metadata: {labels: {team: ml}}}}
- mutate: {patchStrategicMerge: {spec: {hostname: second}}}
- mutate: {patchStrategicMerge: {spec: {subdomain: third}}}
change: {spec: {hostname: second}}
---
case: preconditions need one of any and each of all, and may be a bare list
rules:
- preconditions:
    any:
    - {key: "{{ request.namespace }}", operator: Equals, value: prod}
    - {key: "{{ request.object.spec.containers[].name }}", operator: AnyIn, value: [red*]}
    all: [{key: "{{ request.operation }}", operator: Equals, value: CREATE}]
  mutate: {patchStrategicMerge: {metadata: {labels: {both: x}}}}
- preconditions:
  - {key: "{{ request.object.metadata.labels.zone || '' }}", operator: NotEquals, value: ""}
  - {key: "{{ request.object.metadata.labels.zone }}", operator: Equals, value: a}
  mutate: {patchStrategicMerge: {metadata: {labels: {guarded: x}}}}
change: {metadata: {labels: {both: x}}}
