"""HTML to Markdown: the main content of a page, with its title and date."""
