"""The questions that wait for a person, and the inbox that lists them."""
