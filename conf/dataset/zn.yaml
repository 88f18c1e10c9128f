# 10-year T-note. The fee is a typical retail total per contract and side; set your broker's.
name: "zn"
tick_size: 0.015625
point_value: 1000.0
fee_usd: 2.0
exchange_zone: America/Chicago
hours: "17:00-16:00"
