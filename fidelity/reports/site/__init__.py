"""The static site: plain HTML and inline SVG, which opens from disk and needs no network."""
