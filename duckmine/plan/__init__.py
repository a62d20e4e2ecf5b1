"""From a call to SQL: its arguments, its source, schemas and quoting. Nothing here sees a row."""
