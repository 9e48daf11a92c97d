"""One directory for each model family. `mvbev.registry` lists them."""
