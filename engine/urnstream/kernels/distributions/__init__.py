"""The Beta and beta-binomial distributions, and their intervals."""
