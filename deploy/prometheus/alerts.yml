# Prometheus rules for nicd. They take its scrape job to be named "nicd".
# One cause raises one alert: a dead rail silences the alerts about its links, and a dead node those of its peers.
groups:
  - name: nicd
    rules:
      - alert: NicdRedundancyLost
        expr: count by (job) (nicd_unprotected_links > 0) unless on (job) ALERTS{alertname="NicdRailDown"}
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have links with no backup: see nicd status --cluster"

      - alert: NicdNoPath
        expr: >
          sum without (device, address, rail, state) (nicd_links{state="no-path"}) > 0
          unless sum without (device, address, rail, state) (nicd_links{state="no-path"}) == nicd_links_to_cut_off_peers
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} links of {{ $labels.instance }} have no path that works"

      # A node that is switched off raises NicdDown instead, so this needs more silent peers than stopped daemons.
      - alert: NicdNodeCutOff
        expr: >
          count by (job) (
            nicd_links_to_cut_off_peers > 0
            and (sum without (state) (nicd_peers{state!="up"}) > on (job) group_left sum by (job) (1 - up))
          )
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} nodes reach a peer by no path at all: see nicd status --cluster"

      - alert: NicdRailDown
        expr: sum by (job, rail) (nicd_paths{rail!="", state="dead"}) > 0 unless sum by (job, rail) (nicd_paths{state!="dead"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No path works on rail {{ $labels.rail }}: look at its switches"

      - alert: NicdLongOnBackup
        expr: count by (job) (nicd_failed_over_links > 0) unless on (job) ALERTS{alertname="NicdRailDown"}
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have had links on a backup for half an hour: see nicd status --cluster"

      - alert: NicdOutsideUnprotected
        expr: count by (job) (nicd_outside_protected == 0)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have no backup toward hosts without nicd: see nicd status --cluster"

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
          summary: "nicd on {{ $labels.instance }} does not answer, so its links have local repair only"
