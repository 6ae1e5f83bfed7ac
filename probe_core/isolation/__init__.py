"""Protects the user's files from a command that the probe starts on its own account.

The command sees a copy-on-write view of the file system. The redirection happens at its system calls, so it covers
each language and library, and each child process. `launcher.protect_command` is the entry point.
"""
