"""The console. Its pages only show; every change goes through the same API as a command."""
