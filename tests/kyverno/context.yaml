case: a namespaceSelector reads the labels of the pod's namespace
context: [{kind: Namespace, metadata: {name: ci, labels: {purpose: ci}}}]
rules:
- match: {resources: {kinds: [Pod], namespaceSelector: {matchLabels: {purpose: c*}}}}
  mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: ci}}}}
- match: {resources: {kinds: [Pod], namespaceSelector: {matchLabels: {purpose: web}}}}
  mutate: {patchStrategicMerge: {spec: {hostname: web}}}
- exclude: {resources: {namespaceSelector: {matchExpressions: [{key: purpose, operator: Exists}]}}}
  mutate: {patchStrategicMerge: {spec: {hostname: other}}}
change: {spec: {nodeSelector: {pool: ci}}}
---
case: a configMap entry gives the ConfigMap, by a name that may be computed
context:
- {kind: ConfigMap, metadata: {name: ml, namespace: ci}, data: {proxy: right}}
- {kind: ConfigMap, metadata: {name: ml, namespace: other}, data: {proxy: wrong}}
rules:
- context:
  - {name: site, configMap: {name: "{{ request.object.metadata.labels.team }}", namespace: "{{ request.namespace }}"}}
  - {name: unread, configMap: {name: absent}}
  mutate: {patchStrategicMerge: {spec: {hostname: "{{ site.data.proxy }}"}}}
change: {spec: {hostname: right}}
---
case: a missing ConfigMap fails the rule that reads it
rules:
- context: [{name: site, configMap: {name: absent, namespace: ci}}]
  mutate: {patchStrategicMerge: {spec: {hostname: "{{ site.data.proxy }}"}}}
fails: its ConfigMap does not exist
---
case: an apiCall gets the namespace, and its default stands in for a runner that is not known
context: [{kind: Namespace, metadata: {name: ci, annotations: {owner: ada}}}]
rules:
- context:
  - {name: owner, apiCall: {urlPath: "/api/v1/namespaces/{{request.namespace}}", jmesPath: metadata.annotations.owner}}
  - {name: pool, apiCall: {urlPath: /api/v1/namespaces/ci/pods/other, jmesPath: spec.nodeName, default: none}}
  mutate: {patchStrategicMerge: {spec: {hostname: "{{ owner }}-{{ pool }}"}}}
change: {spec: {hostname: ada-none}}
---
case: a false match condition skips the policy, even beside one that fails
policy:
  spec:
    webhookConfiguration:
      matchConditions:
      - {name: fails, expression: object.spec.absent}
      - {name: other-team, expression: "object.metadata.labels.team == 'web' && request.namespace == 'ci'"}
rules: [{mutate: {patchStrategicMerge: {spec: {hostname: a}}}}]
---
case: true match conditions let the policy run
policy: {spec: {webhookConfiguration: {matchConditions: [{name: ci, expression: "request.namespace == 'ci'"}]}}}
rules: [{mutate: {patchStrategicMerge: {spec: {hostname: a}}}}]
change: {spec: {hostname: a}}
---
case: all that a policy lacks is named at once
rules:
- match: {resources: {kinds: [Pod]}, clusterRoles: [admin]}
  context:
  - {name: a, imageRegistry: {reference: node}}
  - {name: b, apiCall: {urlPath: /api/v1/nodes}}
  - {name: c, apiCall: {service: {url: "https://example.com"}}}
  mutate: {patchStrategicMerge: {spec: {hostname: "{{ md5('a') }}", subdomain: "{{ random('a') }}"}}}
fails: 6 errors
