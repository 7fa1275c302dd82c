"""`mullzero watch`: what TensorBoard shows of some runs. It only reads their folders."""
