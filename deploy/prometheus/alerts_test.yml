# Each alert is quiet while all is well, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'nicd_unprotected_links{job="nicd", instance="a"}', values: "0 0 2x5" }
      - { series: 'nicd_unprotected_links{job="nicd", instance="b"}', values: "0 0 1x5" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NicdRedundancyLost }
      - eval_time: 5m
        alertname: NicdRedundancyLost
        exp_alerts:
          - exp_labels: { job: nicd, severity: warning }
            exp_annotations: { summary: "2 nodes have links with no backup: see nicd status --cluster" }

  - interval: 1m
    input_series:
      - { series: 'nicd_links{instance="a", device="eth0", state="no-path"}', values: "0 0 3x5" }
      - { series: 'nicd_links{instance="a", device="eth1", state="protected"}', values: "3x7" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NicdNoPath }
      - eval_time: 5m
        alertname: NicdNoPath
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "3 links of a have no path that works" }

  - interval: 1m
    input_series:
      - { series: 'nicd_paths{instance="a", rail="r0", state="dead"}', values: "2x7" }
      - { series: 'nicd_paths{instance="b", rail="r0", state="alive"}', values: "1 1 0x5" }
      - { series: 'nicd_paths{instance="b", rail="r1", state="alive"}', values: "2x7" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NicdRailDown }
      - eval_time: 5m
        alertname: NicdRailDown
        exp_alerts:
          - exp_labels: { rail: r0, severity: critical }
            exp_annotations: { summary: "No path works on rail r0: look at its switches" }

  - interval: 1m
    input_series:
      - { series: 'nicd_failed_over_links{job="nicd", instance="a"}', values: "1x40" }
      - { series: 'nicd_failed_over_links{job="nicd", instance="b"}', values: "3x40" }
    alert_rule_test:
      - { eval_time: 29m, alertname: NicdLongOnBackup }
      - eval_time: 31m
        alertname: NicdLongOnBackup
        exp_alerts:
          - exp_labels: { job: nicd, severity: warning }
            exp_annotations:
              summary: "2 nodes have had links on a backup for half an hour: see nicd status --cluster"

  - interval: 1m
    input_series:
      - { series: 'nicd_links{instance="a", device="eth0", state="on-held-port"}', values: "0 0 2x5" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NicdHoldYielded }
      - eval_time: 2m
        alertname: NicdHoldYielded
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a needs a drained port for 2 links: do not pull that cable" }

  - interval: 1m
    input_series:
      - { series: 'up{job="nicd", instance="a"}', values: "1 1 0x5" }
      - { series: 'up{job="other", instance="b"}', values: "0x7" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NicdDown }
      - eval_time: 5m
        alertname: NicdDown
        exp_alerts:
          - exp_labels: { job: nicd, instance: a, severity: critical }
            exp_annotations: { summary: "nicd on a does not answer, so its links have local repair only" }

  # Node c is cut off, and then switched off. The daemon of node d is stopped throughout.
  - interval: 1m
    input_series:
      - { series: 'nicd_links{job="nicd", instance="a", device="eth0", state="no-path"}', values: "1x9" }
      - { series: 'nicd_links{job="nicd", instance="b", device="eth0", state="no-path"}', values: "1x9" }
      - { series: 'nicd_links_to_cut_off_peers{job="nicd", instance="a"}', values: "1x9" }
      - { series: 'nicd_links_to_cut_off_peers{job="nicd", instance="b"}', values: "1x9" }
      - { series: 'nicd_peers{job="nicd", instance="a", state="down"}', values: "2x9" }
      - { series: 'nicd_peers{job="nicd", instance="b", state="down"}', values: "2x9" }
      - { series: 'up{job="nicd", instance="c"}', values: "1x4 0x4" }
      - { series: 'up{job="nicd", instance="d"}', values: "0x9" }
    alert_rule_test:
      - { eval_time: 3m, alertname: NicdNoPath }
      - eval_time: 3m
        alertname: NicdNodeCutOff
        exp_alerts:
          - exp_labels: { job: nicd, severity: critical }
            exp_annotations: { summary: "2 nodes reach a peer by no path at all: see nicd status --cluster" }
      - { eval_time: 8m, alertname: NicdNodeCutOff }

  # A rail is dead.
  - interval: 1m
    input_series:
      - { series: 'nicd_paths{job="nicd", instance="a", rail="r0", state="dead"}', values: "2x40" }
      - { series: 'nicd_unprotected_links{job="nicd", instance="a"}', values: "4x40" }
      - { series: 'nicd_failed_over_links{job="nicd", instance="a"}', values: "2x40" }
    alert_rule_test:
      - { eval_time: 35m, alertname: NicdRedundancyLost }
      - { eval_time: 35m, alertname: NicdLongOnBackup }

  - interval: 1m
    input_series:
      - { series: 'nicd_outside_protected{job="nicd", instance="a"}', values: "1 0x5" }
      - { series: 'nicd_outside_protected{job="nicd", instance="b"}', values: "1x6" }
    alert_rule_test:
      - { eval_time: 2m, alertname: NicdOutsideUnprotected }
      - eval_time: 3m
        alertname: NicdOutsideUnprotected
        exp_alerts:
          - exp_labels: { job: nicd, severity: warning }
            exp_annotations:
              summary: "1 nodes have no backup toward hosts without nicd: see nicd status --cluster"
