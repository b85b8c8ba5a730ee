apiVersion: v1
kind: Pod
metadata:
  name: linux-large-8kx2p-runner-a7q4d
  annotations:
    actions.github.com/patch-id: "12"
    actions.github.com/runner-group-name: Default
    actions.github.com/runner-scale-set-name: linux-large
    karpenter.sh/do-not-disrupt: "true"
  labels:
    actions-ephemeral-runner: "True"
    actions.github.com/organization: acme
    actions.github.com/scale-set-name: linux-large
    actions.github.com/scale-set-namespace: arc-runners
    app.kubernetes.io/component: runner
    app.kubernetes.io/part-of: gha-runner-scale-set
    team: ml
  namespace: arc-runners
  ownerReferences:
  - apiVersion: actions.github.com/v1alpha1
    kind: EphemeralRunner
    name: linux-large-8kx2p-runner-a7q4d
    blockOwnerDeletion: true
    controller: true
    uid: f0d704ba-604a-4af4-bb44-110c8c30b043
  uid: c2298d35-dd1b-49c6-9064-cf281dcb9a15
spec:
  containers:
  - name: runner
    env:
    - name: ACTIONS_RUNNER_CONTAINER_HOOKS
      value: /home/runner/k8s/index.js
    - name: ACTIONS_RUNNER_POD_NAME
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.name
    - name: ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER
      value: "true"
    - name: ACTIONS_RUNNER_INPUT_JITCONFIG
      valueFrom:
        secretKeyRef:
          name: linux-large-8kx2p-runner-a7q4d
          key: jitToken
          optional: true
    - name: https_proxy
      value: http://proxy.example.com:3128
    image: ghcr.io/actions/actions-runner:2.330.0
    imagePullPolicy: IfNotPresent
    resources:
      requests:
        cpu: 100m
        memory: 256Mi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - name: work
      mountPath: /home/runner/_work
    - name: kube-api-access-h8dlf
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: node-a
  nodeSelector:
    kubernetes.io/arch: amd64
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccount: linux-large-gha-rs-kube-mode
  serviceAccountName: linux-large-gha-rs-kube-mode
  terminationGracePeriodSeconds: 30
  tolerations:
  - key: dedicated
    effect: NoSchedule
    operator: Equal
    value: ci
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
    ephemeral:
      volumeClaimTemplate:
        metadata: {}
        spec:
          accessModes:
          - ReadWriteOnce
          resources:
            requests:
              storage: 1Gi
          storageClassName: local
          volumeMode: Filesystem
  - name: kube-api-access-h8dlf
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
