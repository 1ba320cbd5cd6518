"""What users and agents ask for: one function for each operation. `tasks.lifecycle` exports them."""
