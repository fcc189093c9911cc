"""The code behind tests/vm and tests/run. docs/testing.md is its manual."""
