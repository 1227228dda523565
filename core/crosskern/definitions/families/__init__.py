"""The operators, a module for each family, and the helpers that several families share."""
