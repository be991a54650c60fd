version: "2"

run:
  build-tags: [vm, manual]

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
            - "**/commands/*.go"
            - "**/internal/{agreement,failover,hold,policy,roster,schedule,share,switchboard}/*.go"
            - "**/linkstate/*.go"
            - "!$test"
          list-mode: strict
          allow: [cmp, container/heap, crypto/sha256, errors, fmt, maps, math, math/bits, net/netip, reflect, slices, strconv, strings, time, github.com/nicd/nicd]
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
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path: ^internal/failover/status_test\.go$ # its benchmark times the parts of a status
      - linters: [forbidigo]
        path-except: ^(commands|internal/(agreement|failover|hold|policy|roster|schedule|share|simulate|switchboard)|linkstate)/[^/]+$

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nicd/nicd]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
