"""The `explorer` suite: the report's JavaScript against sparx in float64."""
