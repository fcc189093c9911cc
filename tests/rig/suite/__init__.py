"""tests/run: one module for each stage, and the code that runs and counts their cases."""
