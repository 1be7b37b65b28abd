"""Many customers on one deployment: their priorities, caps, rates and budgets."""
