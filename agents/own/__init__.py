"""Running a user's own code: finding it, sending it to workers as text, feeding it, and reporting its errors."""
