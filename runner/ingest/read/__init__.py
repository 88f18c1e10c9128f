"""From bytes to rows: finding, unpacking and parsing files as people save them."""
