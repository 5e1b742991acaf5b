"""What users call: models, executors, programs, plans, loading and saving."""
