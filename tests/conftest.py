import os

# The tests' tensors are tiny, and threads that spin would only starve the services under test.
os.environ.setdefault("OMP_NUM_THREADS", "1")
