"""Whole models before and after `accelerate`: their time, their error and what we reach."""
