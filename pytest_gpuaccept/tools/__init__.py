"""Parsers for the output of outside tools, one file a tool."""
