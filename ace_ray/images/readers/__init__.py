"""Where a source's labels come from: folder names, label files or Parquet."""
