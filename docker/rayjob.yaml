# Needs KubeRay 1.6 or later, the image in a registry that the cluster can reach, and a ReadWriteMany
# PersistentVolumeClaim named rllib-rec-runs. To go on after a failure, change the entrypoint to:
#   rllib-rec resume /runs/sweep --address auto
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rllib-rec
spec:
  entrypoint: rllib-rec sweep quickstart --out /runs/sweep --address auto
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template: &pod
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: ray
              image: rllib-rec:0.1.0
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: rllib-rec-runs}
    workerGroupSpecs:
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *pod
