"""Writes the scenarios of `tsc.scenarios` as SUMO input files, using netconvert."""
