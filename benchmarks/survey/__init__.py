"""Every public call, on inputs unlike the headline workloads', at two sizes ten times apart."""
