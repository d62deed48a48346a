"""Records as verdicts, tables, figures and documents, for the page, the CLI and the model card alike."""
