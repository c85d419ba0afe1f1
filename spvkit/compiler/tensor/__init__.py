"""From a tensor function to a plan of kernels. `program` has the order of the steps."""
