"""How a search chooses each next trial, and which trials it prunes. No Ray is needed here."""
