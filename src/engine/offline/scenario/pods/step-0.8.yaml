apiVersion: v1
kind: Pod
metadata:
  name: linux-large-8kx2p-runner-a7q4d-step-a6b1ff59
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
    image: alpine:3.20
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
    - name: kube-api-access-6bfkl
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
    workingDir: /__w
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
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
  - name: externals
    emptyDir: {}
  - name: github
    emptyDir: {}
  - name: work
    emptyDir: {}
  - name: kube-api-access-6bfkl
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
