"""Fitting data sets that share parameters.

apart.py → start.py → solving.py, with reweighting.py for other losses → members.py
"""
