"""Tables, migrations, queries and retention, on SQLite or PostgreSQL."""
