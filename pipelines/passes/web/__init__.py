"""The graph edits and the files that make a build run in a browser."""
