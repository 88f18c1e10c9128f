"""Where a command's runs execute, here or on a rented machine, and how their results come home."""
