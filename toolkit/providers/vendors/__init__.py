"""One file for each built-in provider, named as the provider is in the config."""
