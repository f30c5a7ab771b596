"""`trainer init --pretrained`: a recipe for each job, in the module of that job's name."""
