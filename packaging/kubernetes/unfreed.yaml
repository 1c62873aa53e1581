# unfreed on every Linux node. docs/kubernetes.md says how to build the image, and why it needs each privilege.
apiVersion: v1
kind: Namespace
metadata:
  name: unfreed
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unfreed
  namespace: unfreed
data:
  # docs/service.md lists the keys. After a change: kubectl -n unfreed rollout restart daemonset/unfreed
  unfreed.conf: |
    listen = 0.0.0.0:9464
    # Below the container's memory limit, and the size of the volume "recordings".
    max_memory = 768M
    state_limit = 256M
    #include_namespaces = prod, staging
    #exclude_namespaces = kube-system
    #exclude_pods = prod/postgres-*
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unfreed
  namespace: unfreed
  labels:
    app.kubernetes.io/name: unfreed
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unfreed
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unfreed
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      # Time to remove uprobes and inline hooks from the traced processes.
      terminationGracePeriodSeconds: 60
      containers:
        - name: unfreed
          image: localhost/unfreed:0.2.0
          imagePullPolicy: IfNotPresent
          args: [watch, --config, /etc/unfreed/unfreed.conf]
          ports:
            - name: metrics
              containerPort: 9464
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            # No limit on CPU: a throttled tracer drops events, and prolongs the pause of a scanned process.
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_PTRACE, DAC_OVERRIDE, KILL]
            seccompProfile: {type: RuntimeDefault}
            # The default profiles of both deny access to the processes of other containers.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: settings, mountPath: /etc/unfreed, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-names, mountPath: /var/log/containers, readOnly: true}
            - {name: recordings, mountPath: /var/lib/unfreed}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: unfreed}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-names
          hostPath: {path: /var/log/containers, type: Directory}
        - name: recordings
          emptyDir: {sizeLimit: 384Mi}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
