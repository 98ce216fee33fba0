"""The `grkernel` command. `main.py` lists the commands, and each has a file of its name."""
