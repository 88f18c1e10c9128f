"""From clean bars to features, splits, fills and profit."""
