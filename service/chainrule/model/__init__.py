"""A trained model: what it predicts, how it scores, and which rows it has used."""
