version: "2"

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
          files: ["**/internal/failover/*.go", "**/linkstate/*.go", "!$test"]
          list-mode: strict
          allow: [cmp, container/heap, fmt, maps, net/netip, slices, strings, time, github.com/nicd/nicd]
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
        path-except: ^(internal/failover|linkstate)/[^/]+$

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nicd/nicd]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
