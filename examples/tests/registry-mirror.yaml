rulesFrom: ../registry-mirror.yaml
cases:
- name: the job and its services use the mirror
  namespace: arc-mirrored
  expect:
    pod:
      spec:
        containers:
        - {name: $job, image: "mirror.example.com/library/node:22"}
        - {name: $redis, image: "mirror.example.com/library/redis:7"}
- name: an image that names its registry keeps it
  namespace: arc-mirrored
  pod:
    metadata: {name: r-workflow, labels: {runner-pod: r}}
    spec:
      containers:
      - {name: job, image: "registry.example.com:5000/tools:1"}
      - {name: db, image: "acme/db:2"}
  expect:
    pod:
      spec:
        containers:
        - {name: $job, image: "registry.example.com:5000/tools:1"}
        - {name: $db, image: "mirror.example.com/acme/db:2"}
