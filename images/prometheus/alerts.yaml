# Example alerts for one cluster. Scrape /metrics on every server's readyPort; only the keeper has the figures.
groups:
  - name: nodeseed
    rules:
      - alert: NodeseedHasNoKeeper
        expr: absent(nodeseed_keeper == 1)
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "No server is the keeper, so new nodes will soon be unable to join."}
      - alert: NodeseedTicketsAreOld
        expr: max(nodeseed_tickets_age_seconds) > 3600
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The tickets lapse after two hours. Read the keeper's log."}
      - alert: NodeseedEtcdMemberIsDown
        expr: max(nodeseed_etcd_members{state="unreachable"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "A server's etcd does not answer. Bring it back or replace it."}
      - alert: NodeseedNodesAreSilent
        expr: max by (role) (nodeseed_nodes{state="silent"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Kubernetes misses some nodes. `nodeseed status` names them."}
      - alert: NodeseedSuspectsTheNetwork
        expr: max(nodeseed_sweep_held_nodes) > 0
        labels: {severity: warning}
        annotations: {summary: "Many nodes fell silent together, so none of them is removed."}
      - alert: NodeseedRolloutHasHalted
        expr: max(nodeseed_rollout_halted) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A node failed to change. `nodeseed apply --dry-run` says why."}
      - alert: NodeseedRolloutIsSlow
        expr: max(nodeseed_rollout_nodes_behind) > 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "Some nodes have yet to change to the spec."}
      - alert: NodeseedCertificatesExpireSoon
        expr: min(nodeseed_certificate_days_left{of="nodes"}) < 30
        for: 1h
        labels: {severity: critical}
        annotations: {summary: "A node should have renewed its certificates a month ago."}
      - alert: NodeseedAuthorityExpiresSoon
        expr: min(nodeseed_certificate_days_left{of="authority"}) < 365
        labels: {severity: warning}
        annotations: {summary: "The cluster's certificate authority ends within a year, and is not renewed."}
      - alert: NodeseedBackupIsOld
        expr: min(nodeseed_backup_age_seconds) > 3 * 3600
        labels: {severity: critical}
        annotations: {summary: "The newest good backup is over three hours old."}
      - alert: NodeseedBackupFails
        expr: max(nodeseed_backup_failing_places) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A place takes no backups. `nodeseed status` says why."}
