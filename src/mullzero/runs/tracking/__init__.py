"""Sends a run to W&B and MLflow. Each has a process of its own, which reads the run's folder."""
