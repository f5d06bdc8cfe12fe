"""The target of a result that must run wherever its source did."""
