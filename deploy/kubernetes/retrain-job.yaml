# Retrains one recording in each pod. The volume holds one NAME.npz for each site, from
# `csac-gateway record`, and gains NAME.onnx wherever a candidate is accepted.
apiVersion: batch/v1
kind: Job
metadata:
  name: csac-retrain
spec:
  completionMode: Indexed
  completions: 3 # the number of recordings
  parallelism: 3
  backoffLimitPerIndex: 0 # the same recording would fail the same way
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: retrain
          image: csac-train:0.1.0 # the Dockerfile's `train` target
          workingDir: /recordings
          command:
            - sh
            - -ec
            - |
              set -- *.npz
              shift "$JOB_COMPLETION_INDEX"
              exec csac-train retrain --recording "./$1" -o "./${1%.npz}.onnx"
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: recordings
              mountPath: /recordings
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: recordings
          persistentVolumeClaim:
            claimName: csac-recordings
        - name: scratch
          emptyDir: {}
