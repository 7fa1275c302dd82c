"""EfficientZero V2 and MuZero Reanalyze as gRPC microservices."""
