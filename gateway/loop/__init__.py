"""The tool loop, written once for every wire format, streamed or not."""
