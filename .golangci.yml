version: "2"

run:
  build-tags: [vm, manual, e2e, nccl]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - gocritic
    - gocyclo
    - intrange
    - lll
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        deciding-code-has-no-io:
          files:
            - "**/commands/**/*.go"
            - "**/commands/*.go"
            - "**/internal/{failover,failover/hold,failover/policy,failover/report,cluster/members,support/schedule,qos}/*.go"
            - "**/internal/outside/{choice,device,monitor,probe,report}.go" # frames.go uses the encoders' libraries
            - "**/linkstate/*.go"
            - "!$test"
          list-mode: strict
          allow:
            - cmp
            - container/heap
            - crypto/sha256
            - errors
            - fmt
            - maps
            - math
            - net/netip
            - reflect
            - slices
            - strconv
            - strings
            - time
            - github.com/nicd/nicd/commands
            - github.com/nicd/nicd/linkstate$
            - github.com/nicd/nicd/internal/api
            - github.com/nicd/nicd/internal/cluster
            - github.com/nicd/nicd/internal/config
            - github.com/nicd/nicd/internal/failover
            - github.com/nicd/nicd/internal/outside
            - github.com/nicd/nicd/internal/peer/wire
            - github.com/nicd/nicd/internal/qos
            - github.com/nicd/nicd/internal/support/schedule
            - github.com/nicd/nicd/internal/support/text
        the-engine-has-no-words:
          files: ["**/internal/{failover,failover/hold,failover/policy}/*.go", "!$test"]
          deny:
            - { pkg: github.com/nicd/nicd/internal/api, desc: package report words the engine's values }
            - { pkg: github.com/nicd/nicd/internal/support/text, desc: package report has the words }
            - { pkg: github.com/nicd/nicd/internal/qos, desc: the switchover manager joins the two }
        kernel-code-decides-nothing:
          files: ["**/bpf/**/*.go", "**/bpf/*.go", "**/internal/kernel/**/*.go", "**/internal/kernel/*.go"]
          deny:
            - { pkg: github.com/nicd/nicd/internal/failover, desc: only the daemon joins the two }
            - { pkg: github.com/nicd/nicd/commands, desc: only the daemon joins the two }
        the-runtimes-library-needs-no-daemon:
          files: ["**/hdc/*.go", "**/hdc/shm/*.go", "!$test"]
          deny:
            - { pkg: github.com/nicd/nicd/hdc/server, desc: a runtime links only its own end }
            - { pkg: github.com/nicd/nicd/internal/failover, desc: a runtime links only its own end }
            - { pkg: github.com/nicd/nicd/internal/kernel, desc: a runtime links only its own end }
    errcheck:
      exclude-functions: [golang.org/x/sys/unix.Close, os.RemoveAll]
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|Tick|NewTimer|NewTicker)$
          msg: deciding code has no clock
    gocyclo:
      min-complexity: 16
    lll:
      line-length: 120
      tab-width: 4
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path: ^internal/failover/snapshot_test\.go$ # its benchmark times the parts of a status
      - linters: [forbidigo]
        path-except: ^((commands|internal/(failover|cluster/members|support/schedule|qos|outside|sim))/.+|linkstate/[^/]+)$

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nicd/nicd]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
