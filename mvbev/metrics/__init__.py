"""Each metric returns counts, which are summed over sequences before ratios are computed."""
