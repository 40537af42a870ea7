"""Changes to how a model is called: its images' layout and units, and its set of signatures."""
