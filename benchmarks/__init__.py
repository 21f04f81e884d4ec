"""pass-ray beside its peers, in one run, on the same pixels and cores. See docs/performance.md."""
