# Prometheus rules for nicd. They take its scrape job to be named "nicd".
groups:
  - name: nicd
    rules:
      - alert: NicdRedundancyLost
        expr: nicd_unprotected_links > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} links of {{ $labels.instance }} carry traffic with no backup: see nicd status"

      - alert: NicdNoPath
        expr: sum without (device, address, rail, state) (nicd_links{state="no-path"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} links of {{ $labels.instance }} have no path that works"

      - alert: NicdRailDown
        expr: sum by (job, rail) (nicd_paths{rail!="", state="dead"}) > 0 unless sum by (job, rail) (nicd_paths{state!="dead"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No path works on rail {{ $labels.rail }}: look at its switches"

      - alert: NicdLongOnBackup
        expr: nicd_failed_over_links > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has had links on a backup for half an hour"

      - alert: NicdHoldYielded
        expr: sum without (device, address, rail, state) (nicd_links{state="on-held-port"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} needs a drained port for {{ $value }} links: do not pull that cable"

      - alert: NicdDown
        expr: up{job="nicd"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "nicd on {{ $labels.instance }} does not answer, so its links would not fail over"
