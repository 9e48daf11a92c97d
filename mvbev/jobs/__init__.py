"""The jobs that the commands run on users' files."""
