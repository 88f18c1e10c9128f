"""All that prints, asks or notifies: tables, progress, prompts and JSON. It decides nothing."""
