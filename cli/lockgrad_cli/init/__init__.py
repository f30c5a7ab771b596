"""`trainer init`: the example jobs, and a job suggested for the user's own data."""
