"""The engine on Ray: decoding, sharing and streaming shards, and gathering statistics."""
