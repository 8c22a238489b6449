"""How fast a kernel would be on a GPU, worked out from a trace of a few of its groups."""
