"""What leaves the machine: model cards, uploads, recipes, zips and the Space."""
