apiVersion: v1
kind: Pod
metadata:
  finalizers:
  - batch.kubernetes.io/job-tracking
  generateName: linux-large-8kx2p-runner-a7q4d-step-0b74d356-
  labels:
    batch.kubernetes.io/controller-uid: 29d99bd3-8b6a-4342-9386-65711bf897da
    batch.kubernetes.io/job-name: linux-large-8kx2p-runner-a7q4d-step-0b74d356
    controller-uid: 29d99bd3-8b6a-4342-9386-65711bf897da
    job-name: linux-large-8kx2p-runner-a7q4d-step-0b74d356
    runner-pod: linux-large-8kx2p-runner-a7q4d
  namespace: arc-runners
  ownerReferences:
  - apiVersion: batch/v1
    kind: Job
    name: linux-large-8kx2p-runner-a7q4d-step-0b74d356
    blockOwnerDeletion: true
    controller: true
    uid: 29d99bd3-8b6a-4342-9386-65711bf897da
spec:
  containers:
  - name: job
    args:
    - -c
    - "true"
    command:
    - sh
    envFrom:
    - secretRef:
        name: linux-large-8kx2p-runner-a7q4d-secret-260e5d7e
        optional: false
    image: alpine:3.20
    imagePullPolicy: IfNotPresent
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: work
      mountPath: /__w
    - name: work
      mountPath: /github/workspace
      subPath: repo/repo
    - name: work
      mountPath: /github/file_commands
      subPath: _temp/_runner_file_commands
    - name: work
      mountPath: /github/home
      subPath: _temp/_github_home
    - name: work
      mountPath: /github/workflow
      subPath: _temp/_github_workflow
    - name: kube-api-access-qn29t
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
    workingDir: /__w/repo/repo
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
  - name: kube-api-access-qn29t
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
