"""How good the forecasts were, and which settings would have made them better."""
