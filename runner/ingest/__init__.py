"""From files to clean bars: reading, checks and contract rolls."""
