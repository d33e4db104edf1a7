"""From probabilities to prices and sizes. It signals, and places no orders."""

from urnstream.markets.alarms import Alarm, alarm
from urnstream.markets.odds import Edges, edges, implied, kelly, net_odds
from urnstream.markets.quoting import Quotes, Terms, ladder, quotes
from urnstream.markets.risk import Profit, Risk, risk

__all__ = [
    "Alarm",
    "Edges",
    "Profit",
    "Quotes",
    "Risk",
    "Terms",
    "alarm",
    "edges",
    "implied",
    "kelly",
    "ladder",
    "net_odds",
    "quotes",
    "risk",
]
