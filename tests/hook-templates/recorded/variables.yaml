spec:
  containers:
  - name: $job
    env:
    - {name: OLD_CI, value: $(CI)}
    - {name: CI, value: "no"}
    - {name: NODE_ENV}
    - {name: OPT, value: $(OPT) b}
    - {name: OPT, value: $(OPT) c}
  - name: $job
    env: [{name: NEVER, value: set}]
  - name: $*
    env: [{name: NEVER, value: set}]
  - name: proxy
    image: envoy:1
    env:
    - {name: A, value: one}
    - {name: A, value: $(A) two}
