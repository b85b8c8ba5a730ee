apiVersion: v1
kind: Pod
metadata:
  name: linux-large-8kx2p-runner-a7q4d-workflow
  labels:
    runner-pod: linux-large-8kx2p-runner-a7q4d
  namespace: arc-runners
spec:
  containers:
  - name: job
    args:
    - -f
    - /dev/null
    command:
    - tail
    env:
    - name: NODE_ENV
      value: test
    - name: GITHUB_ACTIONS
      value: "true"
    - name: CI
      value: "true"
    image: node:22
    imagePullPolicy: IfNotPresent
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: externals
      mountPath: /__e
    - name: work
      mountPath: /__w
    - name: github
      mountPath: /github
    - name: kube-api-access-vwkrp
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
    workingDir: /__w/repo/repo
  - name: redis
    env:
    - name: GITHUB_ACTIONS
      value: "true"
    - name: CI
      value: "true"
    image: redis:7
    imagePullPolicy: IfNotPresent
    ports:
    - containerPort: 6379
      hostPort: 6379
      protocol: TCP
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: externals
      mountPath: /__e
    - name: work
      mountPath: /__w
    - name: github
      mountPath: /github
    - name: kube-api-access-vwkrp
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  - name: postgres
    env:
    - name: POSTGRES_PASSWORD
      value: example
    - name: GITHUB_ACTIONS
      value: "true"
    - name: CI
      value: "true"
    image: postgres:16
    imagePullPolicy: IfNotPresent
    ports:
    - containerPort: 5432
      hostPort: 5432
      protocol: TCP
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: externals
      mountPath: /__e
    - name: work
      mountPath: /__w
    - name: github
      mountPath: /github
    - name: kube-api-access-vwkrp
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  initContainers:
  - name: fs-init
    command:
    - sh
    - -c
    - mkdir -p /mnt/externals && mkdir -p /mnt/work && mkdir -p /mnt/github && mv /home/runner/externals/* /mnt/externals/ && mkdir -p /mnt/work/repo/repo
    image: ghcr.io/actions/actions-runner:2.330.0
    imagePullPolicy: IfNotPresent
    resources: {}
    securityContext:
      runAsGroup: 1001
      runAsUser: 1001
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: externals
      mountPath: /mnt/externals
    - name: work
      mountPath: /mnt/work
    - name: github
      mountPath: /mnt/github
    - name: kube-api-access-vwkrp
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: default-scheduler
  securityContext:
    fsGroup: 1001
  serviceAccount: default
  serviceAccountName: default
  terminationGracePeriodSeconds: 30
  tolerations:
  - key: node.kubernetes.io/not-ready
    effect: NoExecute
    operator: Exists
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    effect: NoExecute
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: externals
    emptyDir: {}
  - name: github
    emptyDir: {}
  - name: work
    emptyDir: {}
  - name: kube-api-access-vwkrp
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken:
          expirationSeconds: 3607
          path: token
      - configMap:
          name: kube-root-ca.crt
          items:
          - key: ca.crt
            path: ca.crt
      - downwardAPI:
          items:
          - fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
            path: namespace
