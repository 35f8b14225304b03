"""N-gram models and hotwords, as tries that beam search walks."""
