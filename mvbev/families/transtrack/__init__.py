"""TransTrack (Sun et al.), with the aerial thesis's additions. Boxes are in pixels throughout."""
