"""What runs on a rented machine beside the job. `cloud/machine.py` starts each part."""
