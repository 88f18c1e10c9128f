"""The fault campaign. docs/faults.md has its method."""
