"""All that the commands draw in a terminal.

Every function takes plain text: markup and control codes in it are shown, never obeyed. rich and plotext
are imported when something is first drawn with them, so a run whose output is piped loads neither.
"""
