"""Files as earlier releases wrote them. `python -m tests.formats` adds to kept/."""
