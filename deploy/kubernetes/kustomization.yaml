# Set the image here, and the subnets in settings.yaml. Then run "kubectl apply -k" on this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, settings.yaml, daemonset.yaml]
images:
  - { name: nicd, newName: registry.example.com/nicd, newTag: "1" }
