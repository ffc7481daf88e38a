"""Learning methods. Each says what to sample next and offers a candidate solution."""
