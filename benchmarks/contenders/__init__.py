"""One module a contender, each run as `python -m benchmarks.contenders.<name> RUNS STEPS`."""
