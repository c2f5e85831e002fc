# quickturn on KubeRay. docs/cluster.md has the steps.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: quickturn
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
      port: 8000
    logging_config:
      log_level: WARNING
      enable_access_log: false
    applications:
      - name: quickturn
        import_path: quickturn.cluster.application:build
        args:
          replicas: 2
          max_replicas: 10
          cores: 2
  rayClusterConfig:
    rayVersion: "2.61.0"  # as in uv.lock
    enableInTreeAutoscaling: true
    authOptions:
      mode: token  # Ray's ports run code for whoever reaches them
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # no replica runs here
      template:
        spec:
          enableServiceLinks: false  # a Service named quickturn would set QUICKTURN_PORT
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
          containers:
            - name: head
              image: &image quickturn:latest  # yours, built from deploy/Dockerfile
              envFrom: &settings
                - secretRef:
                    name: quickturn  # QUICKTURN_API_KEYS, QUICKTURN_DATABASE_URL and any other setting
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 10
        rayStartParams:
          num-cpus: "2"  # one replica to a pod
        template:
          spec:
            enableServiceLinks: false
            securityContext: *unprivileged
            containers:
              - name: replica
                image: *image
                envFrom: *settings
                resources:  # the third core is for Ray's proxy and agents
                  requests: {cpu: "3", memory: 4Gi}
                  limits: {cpu: "3", memory: 4Gi}
                env:
                  - {name: QUICKTURN_HOME, value: /state/home}
                volumeMounts:  # not at /data, where it would hide the models in the image
                  - {name: state, mountPath: /state}
            volumes:
              - name: state
                emptyDir: {}
