"""One module for each job, and the tasks that it runs on Ray."""
