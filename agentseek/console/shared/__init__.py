"""What the pages share: their base classes, and the ways to show a value safely."""
