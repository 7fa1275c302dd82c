"""The learner's metrics for gradients that other processes compute."""

GRADIENT_METRICS = {
    "gradient_staleness_updates": "Updates since the model behind the latest applied gradient.",
    "dropped_gradients_total": "Gradients that were too stale to apply.",
    "rank_bytes_total": "Bytes that rank 0 has exchanged with the learner's other ranks.",
}
