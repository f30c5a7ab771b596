"""Whether two ways of running a job compute the same thing, and if not, where they first part."""
