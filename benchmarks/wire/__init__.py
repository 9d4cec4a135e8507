"""Client CPU a step over real HTTP, beside the peers. See docs/benchmarks.md."""
