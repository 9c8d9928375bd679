"""The rows of the escape suite, by subject, and the harness that runs them."""
