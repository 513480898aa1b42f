"""Statements on SQLite, PostgreSQL and MariaDB."""
