"""A deploy cannot change the question: what ran, what was asked, and what has changed since."""
