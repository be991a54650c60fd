name: libnicd
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: libs
maintainer: The nicd project
description: |
  Libraries for programs that attach to nicd
  The shared library, its header and pkg-config file, and the Python package. It
  does not depend on the daemon, which may be outside the program's container.
homepage: https://github.com/nicd/nicd
umask: 0o022

overrides:
  deb:
    depends: ["libc6 (>= 2.34)"]
  rpm:
    depends: ["glibc >= 2.34"]

contents:
  - { src: "${STAGE}/library${LIBDIR}/libnicd.so*", dst: "${LIBDIR}/", expand: true }
  - { src: "${STAGE}/library${LIBDIR}/pkgconfig/nicd.pc", dst: "${LIBDIR}/pkgconfig/nicd.pc", expand: true }
  - { src: "${STAGE}/library/usr/include/nicd", dst: /usr/include/nicd, type: tree, expand: true }

  # Only Debian has one directory for every version of Python. Elsewhere, and in a virtual environment, pip installs it.
  - { dst: /usr/share/libnicd, type: dir }
  - { src: "${STAGE}/library/python", dst: /usr/share/libnicd/python, type: tree, expand: true }
  - { src: hdc/python/pyproject.toml, dst: /usr/share/libnicd/python/pyproject.toml }
  - { src: hdc/python/example/allreduce.py, dst: /usr/share/libnicd/allreduce.py }
  - src: ${STAGE}/library/python/nicd
    dst: /usr/lib/python3/dist-packages/nicd
    type: tree
    expand: true
    packager: deb
