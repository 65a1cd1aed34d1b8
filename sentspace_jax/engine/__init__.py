"""Running fits, decodings and scores for many sentences at once, in batches on the devices."""
