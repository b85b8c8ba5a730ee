# Gives each job of jobs/faults its fault.
rules:
- name: report
  report: true
  giveUpAfter: 20s
- name: size
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: $job
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 256Mi}}
- name: missing-secret
  match: {jobs: missing-secret}
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: $job
          envFrom: [{secretRef: {name: registry-login}}]
- name: no-node
  match: {jobs: no-node}
  placement: sameNode
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: $job
          resources: {requests: {cpu: 64}}
- name: denied
  match: {jobs: denied}
  deny: this image is not approved; ask the platform team
- name: crashed-service
  match: {jobs: crashed-service}
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: $redis
          command: [sh, -c, sleep 5; exit 7]
- name: evicted
  match: {jobs: evicted}
  mutate:
    patchStrategicMerge:
      spec:
        volumes: [{name: scratch, emptyDir: {sizeLimit: 1Mi}}]
        containers:
        - name: $job
          volumeMounts: [{name: scratch, mountPath: /scratch}]
