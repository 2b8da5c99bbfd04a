"""What an operator does with the stored state: check it, back it up and restore it."""
