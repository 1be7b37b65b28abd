"""The stand-alone admin's sign-in, which slows guesses down."""
