"""What a head's outputs mean: policies, values and rewards."""
