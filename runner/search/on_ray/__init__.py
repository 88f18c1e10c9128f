"""All that knows Ray: the cluster, Tune's trials and the workers on a card."""
