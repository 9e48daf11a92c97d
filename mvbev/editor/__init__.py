"""The page on which a scene is checked and edited."""
