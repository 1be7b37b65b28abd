"""What a running graph writes, as operations for the writer. Start reading at `order`."""
