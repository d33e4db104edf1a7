"""Streaming Dirichlet-multinomial forecasts with exact intervals."""
