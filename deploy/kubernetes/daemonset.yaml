apiVersion: apps/v1
kind: DaemonSet
metadata: { name: nicd, namespace: nicd }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: nicd }
  minReadySeconds: 5
  updateStrategy:
    # A node can have only one daemon. Its traffic stays where it is between the old daemon and the new.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 10% }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nicd }
      annotations: { kubectl.kubernetes.io/default-container: nicd }
    spec:
      nodeSelector: { nicd/enabled: "true" }
      tolerations: [{ operator: Exists }]
      priorityClassName: system-node-critical
      hostNetwork: true
      serviceAccountName: nicd
      # Only the agent gets a token, and only the daemon gets the key and capabilities.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        seccompProfile: { type: RuntimeDefault }
        # SELinux's usual type for containers may not write to the host's directories.
        seLinuxOptions: { type: spc_t }

      initContainers:
        - name: prepare
          image: nicd
          command: [nicd-agent, prepare]
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          volumeMounts:
            - { name: settings, mountPath: /etc/nicd/settings, readOnly: true }
            - { name: state, mountPath: /var/lib/nicd }

      containers:
        - name: nicd
          image: nicd
          command: [nicd, run, --config, /var/lib/nicd/nicd.toml, --node, $(NODE_NAME)]
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, BPF, PERFMON, SYS_NICE]
            # The runtimes' default AppArmor profile forbids pinning maps in /sys/fs/bpf.
            appArmorProfile: { type: Unconfined }
          # There is no CPU limit, because a throttled daemon would move links late.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          readinessProbe:
            exec: { command: [nicd, health] }
            # A new daemon trusts its predecessor's peers for a few seconds.
            initialDelaySeconds: 10
            periodSeconds: 10
            timeoutSeconds: 15
          livenessProbe:
            exec: { command: [nicd, status] }
            periodSeconds: 30
            timeoutSeconds: 15
          volumeMounts:
            - { name: key, mountPath: /etc/nicd/key, readOnly: true }
            - { name: settings, mountPath: /etc/nicd/settings, readOnly: true }
            - { name: state, mountPath: /var/lib/nicd }
            - { name: run, mountPath: /run/nicd }
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true }

        - name: agent
          image: nicd
          command: [nicd-agent, run]
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          volumeMounts:
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
            - { name: settings, mountPath: /etc/nicd/settings, readOnly: true }
            - { name: state, mountPath: /var/lib/nicd }
            - { name: run, mountPath: /run/nicd }

      volumes:
        - { name: key, secret: { secretName: nicd-key, defaultMode: 0400 } }
        - { name: settings, configMap: { name: nicd } }
        - { name: state, hostPath: { path: /var/lib/nicd, type: DirectoryOrCreate } }
        - { name: run, hostPath: { path: /run/nicd, type: DirectoryOrCreate } }
        # The maps are pinned there for the next daemon.
        - { name: bpf, hostPath: { path: /sys/fs/bpf, type: Directory } }
        # The program that sets TCP's minimum RTO is attached to the host's root cgroup, and so reaches every pod.
        - { name: cgroup, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt, items: [{ key: ca.crt, path: ca.crt }] }
