# Scrapes `spotswarm task=serve` on this computer, and evaluates its alerts.
global:
  scrape_interval: 1m
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: spotswarm
    scrape_timeout: 50s  # long enough to hear that the ledger does not answer
    static_configs:
      - targets: ["127.0.0.1:9477"]
