"""One small file for each provider: build a request, parse a reply."""
