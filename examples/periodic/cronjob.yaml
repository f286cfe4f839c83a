# Build the image from the Dockerfile beside this file, then:
#   kubectl create configmap lease --from-file=lease.yaml --from-file=lease.methods.json --from-file=hosts.yaml
#   kubectl create secret generic lease-ssh --from-file=id_ed25519 --from-file=known_hosts
#   kubectl create secret generic lease-webhook --from-literal=GPUACCEPT_WEBHOOK=https://…
# Copy the acceptance runs onto the volume, so that the history begins with them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lease-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lease-retest
spec:
  schedule: "17 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # a failed test is never tried again until it passes
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: retest
              image: lease-retest:1
              command: [retest]
              workingDir: /lease
              env:
                - {name: GPUACCEPT_RUNS, value: /runs}
              envFrom:
                - secretRef: {name: lease-webhook, optional: true}
              volumeMounts:
                - {name: lease, mountPath: /lease, readOnly: true}
                - {name: ssh, mountPath: /home/retest/.ssh, readOnly: true}
                - {name: runs, mountPath: /runs}
          volumes:
            - {name: lease, configMap: {name: lease}}
            - {name: ssh, secret: {secretName: lease-ssh, defaultMode: 288}} # 0440
            - {name: runs, persistentVolumeClaim: {claimName: lease-runs}}
