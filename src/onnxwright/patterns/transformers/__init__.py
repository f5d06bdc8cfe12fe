"""What the families `attention`, `rotary` and `normalizations` recognize their formulas with."""
