"""Images, videos and reports of tracks."""
