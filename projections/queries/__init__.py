"""All SQL that reads the projections, with one module for each subject."""
