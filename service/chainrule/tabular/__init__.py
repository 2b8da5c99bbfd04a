"""Reading tables and turning their columns into network inputs."""
