"""Starting and watching other processes: the ranks of a job, and the trials of a sweep."""
