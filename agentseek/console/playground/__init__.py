"""A page on which an operator talks to an assistant, on an ordinary thread."""
