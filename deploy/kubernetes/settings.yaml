apiVersion: v1
kind: ConfigMap
metadata: { name: nicd, namespace: nicd }
data:
  # A node's ports are its devices that have an address in one of these subnets.
  rails.toml: |
    [[rail]]
    name = "r0"
    subnet = "10.0.0.0/16"

    [[rail]]
    name = "r1"
    subnet = "10.1.0.0/16"

  # The daemon's settings, without [[node]] entries. Give paths in full, and groups by number.
  nicd.toml: |
    key_file = "/etc/nicd/key/key"
