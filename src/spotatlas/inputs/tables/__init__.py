"""Users' tables of spots and of signatures."""
