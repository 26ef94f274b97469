"""The config file: its schema, how it is read, and what stands in when there is none."""
