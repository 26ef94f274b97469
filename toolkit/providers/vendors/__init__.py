"""One file for each built-in provider. `brave_html` in the config is `BraveHtml` in brave_html.py."""
