"""Files and bytes: listing, archives, formats, and the cache of digests."""
