# One gateway on each node labelled csac-gateway=true. It needs a ConfigMap named csac-gateway that
# holds gateway.toml and policy.onnx: see docs/deploying.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csac-gateway
  labels:
    app.kubernetes.io/name: csac-gateway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: csac-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: csac-gateway
    spec:
      nodeSelector:
        csac-gateway: "true"
      # Producers and consumers reach it on the node's loopback. A quic:// uplink leaves from the
      # node too, so the node's firewall must let UDP out to the receiver, and its replies in.
      hostNetwork: true
      # With the default, a pod on the node's network cannot look up a Service, such as a broker.
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120 # for drain_ms, and then to save what is left
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      # The kubelet makes a hostPath for root, and fsGroup does not apply to one.
      initContainers:
        - name: own-state
          image: csac-gateway:0.1.0
          command: [chown, "10001:10001", /var/lib/csac-gateway]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - { name: state, mountPath: /var/lib/csac-gateway }
      containers:
        - name: gateway
          image: csac-gateway:0.1.0
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
          # No processor limit: throttling would show as late slots.
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The whole folder, with no subPath, which would never see the ConfigMap change.
            - { name: config, mountPath: /etc/csac-gateway, readOnly: true }
            - { name: state, mountPath: /var/lib/csac-gateway }
      volumes:
        - name: config
          configMap: { name: csac-gateway }
        # Queues have to outlast the pod, which an emptyDir does not.
        - name: state
          hostPath: { path: /var/lib/csac-gateway-pod, type: DirectoryOrCreate }
