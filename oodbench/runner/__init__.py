"""Planning, tuning, and execution on this machine or through Slurm."""
