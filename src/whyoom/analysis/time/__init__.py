"""How long the card takes: `kernels` says what each operator has to do, and `costs` how fast a card does it."""
