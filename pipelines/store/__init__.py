"""Everything on disk: the runs, the stage cache, archives and cleaning."""
