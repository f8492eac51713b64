"""What the command-line applications share: case files, tables, results and the verbs."""
