"""Starting and watching runs: the ranks of a job, the trials of a sweep, and the folds of `cv`."""
