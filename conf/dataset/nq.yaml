# E-mini Nasdaq-100. The fee is a typical retail total per contract and side; set your broker's.
name: "nq"
tick_size: 0.25
point_value: 20.0
fee_usd: 2.5
exchange_zone: America/Chicago
hours: "17:00-16:00"
