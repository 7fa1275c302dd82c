"""What all services share in speaking gRPC."""
