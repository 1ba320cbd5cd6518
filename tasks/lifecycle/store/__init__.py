"""Loading and writing rows inside a unit of work. Nothing here moves a task or decides what runs next."""
