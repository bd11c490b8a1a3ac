global:
  # Short enough to show a game day. The rules work with up to 2m.
  scrape_interval: 1s
  evaluation_interval: 1s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: ledger
    file_sd_configs:
      - files:
          - targets.json
