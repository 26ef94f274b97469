"""The routing tool."""
