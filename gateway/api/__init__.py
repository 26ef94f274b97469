"""One module for each wire format or group of endpoints."""
