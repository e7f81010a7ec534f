"""Hidden Markov models on sequences of letters, as `twopass hmm` runs them."""
