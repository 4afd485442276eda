# `factory nightly` inside the cluster. Set the image and the two addresses that name acme.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: factory
spec:
  schedule: "0 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A runner that is lost starts again, and carries the night on. A night that has said its word does not.
      backoffLimit: 3
      podReplacementPolicy: Failed
      podFailurePolicy:
        rules:
          - { action: Ignore, onPodConditions: [{ type: DisruptionTarget }] }
          - { action: FailJob, onExitCodes: { operator: In, values: [1, 2, 3] } }
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: runner
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          containers:
            - name: factory
              image: ghcr.io/acme/factory-lab:latest
              args: [nightly, --sandbox, kubernetes, --namespace, factory-trials, --out, /tmp/report]
              env:
                - { name: FACTORY_STORE, value: s3://acme-factory/lab }
                - { name: FACTORY_IMAGE_REGISTRY, value: ghcr.io/acme/factory-tasks }
                - { name: DOCKER_CONFIG, value: /login }
              # The providers' keys, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
              envFrom:
                - secretRef: { name: factory-keys }
              volumeMounts:
                - { name: login, mountPath: /login, readOnly: true }
              resources:
                requests: { cpu: "1", memory: 2Gi }
          volumes:
            - name: login
              secret:
                secretName: factory-registry
                optional: true
                items: [{ key: .dockerconfigjson, path: config.json }]
