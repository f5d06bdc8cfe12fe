"""What the arithmetic families share: affine maps, where they can move, and the forms that must stay."""
