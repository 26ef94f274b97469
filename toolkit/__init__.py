"""The search core, usable as a library. It knows nothing of teams, models or serving."""
