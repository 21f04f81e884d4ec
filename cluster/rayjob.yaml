# One synth job on KubeRay 1.5 or later. Name your bucket, your image (see Dockerfile), and a service
# account that may read and write the bucket. Then: kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pass-ray-synth
spec:
  entrypoint: python /pass-ray/jobs/synth.py s3://NAME-YOUR-BUCKET/patches s3://NAME-YOUR-BUCKET/stitched
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: pass-ray
          containers:
            - name: head
              image: &image NAME-YOUR-IMAGE
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        template:
          spec:
            serviceAccountName: pass-ray
            containers:
              - name: worker
                image: *image
                resources: {limits: {cpu: "8", memory: 16Gi}}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        labels: {pass-ray/pool: gpu}  # CPU work neither runs on these pods nor launches them.
        template:
          spec:
            serviceAccountName: pass-ray
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: *image
                resources: {limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}}
