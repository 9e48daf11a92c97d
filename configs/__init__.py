"""One file per method. Its argument names the dataset."""
