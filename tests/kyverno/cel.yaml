case: an ApplyConfiguration replaces what is atomic, and merges keyed lists in its own order
pod: {spec: {tolerations: [{key: old}], nodeSelector: {old: a}}}
mutations:
- >-
  Object{spec: Object.spec{
    tolerations: [Object.spec.tolerations{key: 'gpu'}],
    nodeSelector: {'pool': 'ci'},
    containers: [Object.spec.containers{name: 'first', image: 'a'}, Object.spec.containers{name: 'redis', args: ['-v']}]
  }}
change:
  spec:
    tolerations: [{key: gpu}]
    nodeSelector: {old: null, pool: ci}
    containers:
    - {name: job, image: "node:22"}
    - {name: first, image: a}
    - {name: redis, image: "ghcr.io/acme/redis:7", args: [-v]}
---
case: a variable keeps its first value, and may be a quantity
policy:
  spec:
    variables:
    - {name: size, expression: quantity(string(size(object.spec.containers)))}
    - {name: text, expression: string(variables.size.add(1))}
mutations:
- "[JSONPatch{op: 'remove', path: '/spec/containers/' + string(variables.size.asInteger() - 1)}]"
- "Object{spec: Object.spec{hostname: variables.text}}"
change: {spec: {hostname: "3", containers: [{name: job, image: "node:22"}]}}
---
case: a variable that fails gives its own error where it is read
policy: {spec: {variables: [{name: node, expression: object.spec.nodeName}]}}
mutations: ["Object{spec: Object.spec{hostname: variables.node}}"]
fails: "cannot evaluate `object.spec.nodeName`: no such key `nodeName`"
---
case: with failurePolicy Ignore, a failed mutation takes the whole policy with it
policy: {spec: {failurePolicy: Ignore}}
mutations:
- "Object{spec: Object.spec{hostname: 'a'}}"
- "[JSONPatch{op: 'add', path: '/spec/nodeSelector/pool', value: 'ci'}]"
---
case: a NamespacedMutatingPolicy reaches only its namespace
policy: {kind: NamespacedMutatingPolicy, metadata: {namespace: other}}
mutations: ["Object{spec: Object.spec{hostname: 'a'}}"]
---
case: a NamespacedMutatingPolicy applies in its namespace, and reads it
policy: {kind: NamespacedMutatingPolicy, metadata: {namespace: ci}}
context: [{kind: Namespace, metadata: {name: ci, labels: {zone: a}}}]
mutations: ["Object{spec: Object.spec{hostname: namespaceObject.metadata.labels.zone}}"]
change: {spec: {hostname: a}}
---
case: excludeResourceRules take a pod by its name
policy:
  spec:
    matchConstraints:
      excludeResourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: [pods], resourceNames: [build]}]
mutations: ["Object{spec: Object.spec{hostname: 'a'}}"]
---
case: a misspelt field fails the policy
mutations: ["Object{spec: Object.spec{hostName: 'a'}}"]
fails: a PodSpec has no field `hostName`
---
case: copies that double the pod are stopped
mutations:
- >-
  [JSONPatch{op: 'add', path: '/spec/x', value: {}}] +
  lists.range(40).map(n, JSONPatch{op: 'copy', from: '/spec/x', path: '/spec/x/' + string(n)})
fails: the limit of
---
case: all that a policy lacks is named at once
policy:
  spec:
    evaluation: {admission: {enabled: false}}
    variables: [{name: site, expression: "resource.Get('v1', 'configmaps', 'a', 'b')"}]
    matchConditions: [{name: a, expression: "http.Get('https://example.com').ok"}]
mutations: ["Object{spec: Object.spec{hostname: variables.site}}", "Object{spec: variables.sit}"]
fails: 4 errors
---
case: a MutatingAdmissionPolicy does nothing without a binding
policy: {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy}
mutations: ["Object{spec: Object.spec{hostname: 'a'}}"]
---
case: a binding may come before its policy, which runs once for each of its params
policy:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingAdmissionPolicy
  spec: {paramKind: {apiVersion: v1, kind: ConfigMap}}
binding: {policyName: policy, paramRef: {selector: {matchLabels: {use: "yes"}}}}
context:
- {kind: ConfigMap, metadata: {name: b, labels: {use: "yes"}}}
- {kind: ConfigMap, metadata: {name: a, labels: {use: "yes"}}}
- {kind: ConfigMap, metadata: {name: c}}
mutations: ["Object{spec: Object.spec{hostname: object.spec.?hostname.orValue('') + params.metadata.name}}"]
change: {spec: {hostname: ab}}
---
case: a binding must name a policy beside it
binding: {policyName: elsewhere}
mutations: ["Object{}"]
fails: no MutatingAdmissionPolicy here is named `elsewhere`
