"""The tree filter engine: minimum spanning trees, and averaging along them in linear time."""

from twopass.treefilter.tree import SpanningTree, tree_filter

__all__ = ["SpanningTree", "tree_filter"]
