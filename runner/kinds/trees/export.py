"""The trees' part of an exported graph.

tract lacks ONNX's operation for regression trees, and is slow to gather single numbers. So each
node is one row of ones and zeros, for the bars that turn right there, and the rest is arithmetic.
"""

import numpy as np

from runner.kinds.portable.features import Rows
from runner.kinds.portable.graph import Value
from runner.kinds.trees.forest import Forest
from runner.market.positions import MEMORY


def corrections(forest: Forest, rows: Rows) -> Value:
    """`Forest.corrections` for the last `MEMORY` rows."""
    graph, nodes = rows.values.graph, forest.inputs.shape[1]
    pairs = np.stack([forest.inputs, forest.thresholds], -1).reshape(-1, 2)
    tests, test_of = np.unique(pairs, axis=0, return_inverse=True)  # many nodes ask the same
    tested = rows.values[-MEMORY:].apply("Transpose").take(graph.constant(tests[:, 0]))
    above = (tested > tests[:, 1:]).to(np.float32)  # (tests, MEMORY)
    quantile_of = np.tile(np.eye(3), len(forest) // 3)  # (3, trees)

    def leftmost(node: int) -> np.ndarray:
        """The leaf that a bar ends at if it never turns right from this node on."""
        return leftmost(2 * node + 1) if node < nodes else forest.leaves[:, node - nodes]

    total = above.like(quantile_of @ leftmost(0)[:, None])
    reaching = {0: above.like(1)}
    for node in range(nodes):
        right = above.take(graph.constant(test_of[node::nodes])) * reaching[node]  # (trees, MEMORY)
        total = above.like(quantile_of * (leftmost(2 * node + 2) - leftmost(node))) @ right + total
        if 2 * node + 1 < nodes:
            reaching |= {2 * node + 1: reaching[node] - right, 2 * node + 2: right}
    return total.apply("Transpose")
