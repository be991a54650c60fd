name: nicd
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: net
maintainer: The nicd project
description: |
  Link failover daemon
  nicd watches a cluster node's ports and paths, moves live traffic to a backup
  port within milliseconds, and moves it back.
homepage: https://github.com/nicd/nicd
umask: 0o022

overrides:
  deb:
    depends: [systemd]
  rpm:
    depends: [systemd, util-linux]

scripts:
  postinstall: systemd/packaging/after-install
  preremove: systemd/packaging/before-removal
  postremove: systemd/packaging/after-removal

contents:
  - { src: "${STAGE}/nicd", dst: /usr/bin/nicd, expand: true }
  - { dst: /usr/lib/nicd, type: dir }
  - { src: "${VERBS}/libnicd-verbs.so", dst: /usr/lib/nicd/libnicd-verbs.so, expand: true }
  - { src: "${VERBS}/nicd-verbs-selftest", dst: /usr/lib/nicd/nicd-verbs-selftest, expand: true }
  - { dst: /etc/nicd, type: dir }
  - { src: systemd/packaging/nicd.toml, dst: /etc/nicd/nicd.toml, type: config|noreplace }

  - { src: systemd/nicd.service, dst: /usr/lib/systemd/system/nicd.service }
  - { src: systemd/nicd.sysusers, dst: /usr/lib/sysusers.d/nicd.conf }
  - { src: systemd/nicd.catalog, dst: /usr/lib/systemd/catalog/nicd.catalog }
  - { src: systemd/networkd.conf.d/nicd.conf, dst: /usr/lib/systemd/networkd.conf.d/nicd.conf }
  - { src: systemd/NetworkManager/nicd.conf, dst: /usr/lib/NetworkManager/conf.d/nicd.conf }

  - { dst: /usr/share/nicd, type: dir }
  - { src: systemd/network.d, dst: /usr/share/nicd/network.d, type: tree }
  - { src: systemd/macvlan.conf, dst: /usr/share/nicd/macvlan.conf }
  - { src: deploy/prometheus/alerts.yml, dst: /usr/share/nicd/alerts.yml }
  - { src: deploy/grafana/dashboard.json, dst: /usr/share/nicd/dashboard.json }
  - { src: deploy/slurm, dst: /usr/share/nicd/slurm, type: tree }
  - { src: hdc/c, dst: /usr/share/nicd/c, type: tree }
  - { src: hdc/c/nicd_hdc.h, dst: /usr/include/nicd_hdc.h }

  - { dst: /usr/share/doc/nicd, type: dir }
  - { src: README.md, dst: /usr/share/doc/nicd/README.md }
  - { src: CHANGELOG.md, dst: /usr/share/doc/nicd/CHANGELOG.md }
  - { src: "${STAGE}/docs", dst: /usr/share/doc/nicd/docs, type: tree, expand: true }
  - { src: "${STAGE}/man/*.8.gz", dst: /usr/share/man/man8/, expand: true }
  - { src: "${STAGE}/man/*.5.gz", dst: /usr/share/man/man5/, expand: true }
  - { src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/nicd, expand: true }
  - { src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/nicd.fish, expand: true }
  - { src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_nicd, expand: true, packager: deb }
  - { src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/site-functions/_nicd, expand: true, packager: rpm }
