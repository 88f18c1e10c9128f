"""What the exports of all kinds share."""
