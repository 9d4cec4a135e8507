"""Speed benchmarks: the same scripted agent loop on Ampere and on its peers."""
