# Euro FX. The fee is a typical retail total per contract and side; set your broker's.
name: "6e"
tick_size: 0.00005
point_value: 125000.0
fee_usd: 2.75
exchange_zone: America/Chicago
hours: "17:00-16:00"
