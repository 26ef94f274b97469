"""QVeris: finding third-party API tools and calling them."""
