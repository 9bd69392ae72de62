"""The formula language. Text becomes a graph of `Node`s, which is differentiated and evaluated as data."""
