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
    - name: work
      mountPath: /__w
    - name: work
      mountPath: /__e
      subPath: externals
    - name: work
      mountPath: /github/home
      subPath: _temp/_github_home
    - name: work
      mountPath: /github/workflow
      subPath: _temp/_github_workflow
    - name: kube-api-access-rp49h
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
    - name: work
      mountPath: /__w
    - name: kube-api-access-rp49h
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
    - name: work
      mountPath: /__w
    - name: kube-api-access-rp49h
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: node-a
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: default-scheduler
  securityContext: {}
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
  - name: work
    persistentVolumeClaim:
      claimName: linux-large-8kx2p-runner-a7q4d-work
  - name: kube-api-access-rp49h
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
