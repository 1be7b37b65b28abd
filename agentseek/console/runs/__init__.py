"""The pages of runs, and of the crons, workers and deliveries that serve runs."""
