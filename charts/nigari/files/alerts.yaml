# A scrape may rename the metrics' label `namespace` to `exported_namespace`.
groups:
  - name: nigari
    rules:
      - alert: NigariNamespaceStarved
        expr: nigari_namespace_runs_queued > 0 and nigari_namespace_runs_active == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ or $labels.exported_namespace $labels.namespace }} wait, and it has no runner"
          description: Raise concurrency, or give the namespaces that hold the slots a ceiling.
      # Logs, earlier backups and downloads are left out: their oldest go, and nothing is refused.
      - alert: NigariShareNearlyFull
        expr: >-
          nigari_namespace_storage_bytes{kind=~"plans|latest-backups|kept-states|sources"}
          / (nigari_namespace_storage_limit_bytes > 0) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} of {{ or $labels.exported_namespace $labels.namespace }} nearly fill their share"
          description: Delete what the namespace no longer needs, or raise its storage in namespaceShares.
      - alert: NigariRecordingsNearlyFull
        expr: nigari_recordings_bytes / scalar(max(nigari_recordings_limit_bytes)) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The recordings of {{ or $labels.exported_namespace $labels.namespace }} nearly fill their share"
          description: Export and delete recordings, or raise recording.namespaceMaxMiB.
      - alert: NigariTerminalLeftovers
        expr: nigari_terminal_leftovers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Deleted Terminals still have objects, and may still give access
          description: The Terminal manager's ledger says what is in the way.
      - alert: NigariArchiveBehind
        expr: nigari_archive_failing == 1 or increase(nigari_archive_dropped_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The archive cannot be reached, or records were dropped
          description: The manager's log says why. Until it is mended, new records are only on its disk.
