"""The controller interface, rule-based baselines, learned policies and decision rules."""
