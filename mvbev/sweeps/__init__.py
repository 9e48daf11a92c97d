"""Many runs from one file: their plan, their launch and their table."""
