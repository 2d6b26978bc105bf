"""Certificates, their file format and their checker."""
