"""The services, one folder each: a plain class that does the work and a thin gRPC shell."""
