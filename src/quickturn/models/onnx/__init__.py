"""WRITE ME"""
