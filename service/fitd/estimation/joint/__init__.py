"""Fitting data sets that share parameters.

start.py → solving.py, with reweighting.py for other losses → members.py
"""
