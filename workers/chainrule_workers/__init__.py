"""The Celery worker: it claims jobs, runs them under a lease, and recovers those of others."""
