"""All that a server has stored, taken whole: its keys, its workspaces and its backups."""
